package auth

import (
	"context"
	"errors"

	"k8s.io/client-go/util/flowcontrol"
)

// errRateLimited means that the client-side rate limiter prevented a review from being sent.
var errRateLimited = errors.New("too many tokens are being checked")

// reviewRateLimiter returns errRateLimited from Wait, so that throttling can be distinguished from
// an invalid token.
type reviewRateLimiter struct{ flowcontrol.RateLimiter }

func (l reviewRateLimiter) Wait(ctx context.Context) error {
	if l.RateLimiter.Wait(ctx) != nil {
		return errRateLimited
	}
	return nil
}
