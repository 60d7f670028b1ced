package model

import "slices"

// AccountKey identifies an account, the usage that counts towards one limit. See cache.Account.
type AccountKey struct {
	Cause   PendingCause // CauseQueueLimit, CauseUserLimit or CauseGroupLimit
	Queue   string       // the queue's path
	Subject string       // the user or group; empty for CauseQueueLimit
}

// IsChargedTo reports whether the application counts towards reason.Limit, which must not be nil.
func (app *AppView) IsChargedTo(reason *Reason) bool {
	key := AccountKey{Cause: reason.Cause, Queue: reason.Limit.Queue, Subject: reason.Limit.Subject}
	return slices.Contains(app.Accounts, key)
}
