// Package usergroups looks up a user's groups in the operating system or in LDAP, for pods that
// specify no groups. Lookups are slow and can fail, so the scheduling path only calls
// Resolver.LookupCached. Start reading at Resolver.
package usergroups

import (
	"context"
	"errors"
	"fmt"
	osuser "os/user"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

const (
	successTTL = 300 * time.Second
	failureTTL = 30 * time.Second
	// initialBackoff is the retry delay after the first temporary failure. The delay doubles with
	// each further failure, up to failureTTL.
	initialBackoff = time.Second
	// staleResultTTL is how long the last successful result is reused while lookups fail.
	staleResultTTL       = 24 * time.Hour
	lookupTimeout        = 10 * time.Second
	maxCachedUsers       = 50_000
	maxConcurrentLookups = 16
)

// LookupResult is the result of a lookup. Groups is shared and must not be modified.
type LookupResult struct {
	Groups []string
	Err    error
	// IsTemporary is true if Err is not specific to the user, such as a timeout. The caller should
	// retry later.
	IsTemporary bool
}

// lookupHistory is the per-user state that is kept after the cached LookupResult expires.
type lookupHistory struct {
	lastGroups      []string
	lastSuccessTime time.Time
	backoff         time.Duration // the latest retry delay, or zero if lookups are not failing
}

// lookupFunc queries the operating system or LDAP for the groups of user.
type lookupFunc func(ctx context.Context, user string) ([]string, error)

// Resolver looks up and caches the groups of users. It is safe for concurrent use.
type Resolver struct {
	lookupGroups    lookupFunc // if nil, a user's only group is the user name
	cachedResults   *cache.LRUExpireCache
	lookupHistories *cache.LRUExpireCache
	inFlightLookups singleflight.Group
	semaphore       chan struct{}
}

// New returns a Resolver of the given kind. For LDAP, it reads the settings in ldapDir but does
// not connect to the server.
func New(kind policy.GroupResolver, ldapDir string) (*Resolver, error) {
	switch kind {
	case policy.OSResolver:
		return newResolver(lookupOSGroups), nil
	case policy.LDAPResolver:
		client, err := loadLDAPClient(ldapDir)
		if err != nil {
			return nil, err
		}
		return newResolver(client.lookupGroups), nil
	default:
		return &Resolver{}, nil
	}
}

func newResolver(lookup lookupFunc) *Resolver {
	return &Resolver{
		lookupGroups: lookup, semaphore: make(chan struct{}, maxConcurrentLookups),
		cachedResults: cache.NewLRUExpireCache(maxCachedUsers), lookupHistories: cache.NewLRUExpireCache(maxCachedUsers),
	}
}

// LookupCached returns the cached LookupResult for user, and whether there is one. It never blocks on a
// lookup.
func (r *Resolver) LookupCached(user string) (LookupResult, bool) {
	if r.lookupGroups == nil {
		return LookupResult{Groups: []string{user}}, true
	}
	result, ok := r.cachedResults.Get(user)
	if !ok {
		return LookupResult{}, false
	}
	return result.(LookupResult), true
}

// Lookup returns the groups of user within lookupTimeout. Concurrent calls for the same user share
// one lookup, which continues even if ctx is done.
func (r *Resolver) Lookup(ctx context.Context, user string) LookupResult {
	if result, ok := r.LookupCached(user); ok {
		return result
	}
	select {
	case shared := <-r.inFlightLookups.DoChan(user, func() (any, error) { return r.refreshUser(user), nil }):
		return shared.Val.(LookupResult)
	case <-ctx.Done():
		return LookupResult{Err: ctx.Err(), IsTemporary: true}
	}
}

// refreshUser looks up user and caches the LookupResult. After a temporary failure, it returns the last
// successful result if that is newer than staleResultTTL.
func (r *Resolver) refreshUser(user string) LookupResult {
	if result, ok := r.LookupCached(user); ok {
		return result // another lookup completed after the caller's cache miss
	}
	var last lookupHistory
	if cached, ok := r.lookupHistories.Get(user); ok {
		last = cached.(lookupHistory)
	}
	result, ttl := r.lookupWithTimeout(user), failureTTL
	if result.Err != nil {
		result = LookupResult{Err: fmt.Errorf("cannot look up the groups of user %.200q: %w", user, result.Err)}
	}
	switch {
	case result.Err == nil:
		last, ttl = lookupHistory{lastGroups: result.Groups, lastSuccessTime: time.Now()}, successTTL
	case errors.As(result.Err, new(osuser.UnknownUserError)):
		last = lookupHistory{}
	case time.Since(last.lastSuccessTime) < staleResultTTL:
		result = LookupResult{Groups: last.lastGroups}
	default:
		last.backoff = min(max(2*last.backoff, initialBackoff), failureTTL)
		result.IsTemporary, ttl = true, last.backoff
	}
	r.lookupHistories.Add(user, last, staleResultTTL)
	r.cachedResults.Add(user, result, ttl)
	return result
}

// lookupWithTimeout returns within lookupTimeout even if r.lookup cannot be cancelled, as with the
// C library's user database functions. Such a call keeps its semaphore slot until it returns.
func (r *Resolver) lookupWithTimeout(user string) LookupResult {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	resultCh := make(chan LookupResult, 1)
	select {
	case r.semaphore <- struct{}{}:
		go func() {
			defer func() { <-r.semaphore }()
			groups, err := r.lookupGroups(ctx, user)
			resultCh <- LookupResult{Groups: groups, Err: err}
		}()
	case <-ctx.Done():
	}
	select {
	case result := <-resultCh:
		return result
	case <-ctx.Done():
		return LookupResult{Err: fmt.Errorf("no answer within %v", lookupTimeout)}
	}
}
