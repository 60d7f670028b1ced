package usergroups

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

func mustNewResolver(t *testing.T, kind policy.GroupResolver, dir string) *Resolver {
	t.Helper()
	r, err := New(kind, dir)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestNoResolverReturnsUserAsOnlyGroup(t *testing.T) {
	if actual, ok := mustNewResolver(t, policy.NoResolver, "").LookupCached("sue"); !ok || !slices.Equal(actual.Groups, []string{"sue"}) {
		t.Errorf("got %v, %v", actual, ok)
	}
}

func TestOSResolverMatchesIDCommand(t *testing.T) {
	currentUser, err := user.Current()
	if err != nil {
		t.Skip("this process has no account:", err)
	}
	out, err := exec.Command("id", "-Gn", currentUser.Username).Output()
	if errors.Is(err, exec.ErrNotFound) && os.Getenv("CI") == "" {
		t.Skip("the id command is not installed")
	}
	if err != nil {
		t.Fatal(err)
	}
	r := mustNewResolver(t, policy.OSResolver, "")
	actual, expected := r.Lookup(t.Context(), currentUser.Username), strings.Fields(string(out))
	hasSameGroups := slices.Equal(slices.Sorted(slices.Values(actual.Groups)), slices.Sorted(slices.Values(expected)))
	if actual.Err != nil || actual.Groups[0] != expected[0] || !hasSameGroups {
		t.Errorf("got %v, expected %v", actual, expected)
	}
	for _, name := range []string{"no-such-account", currentUser.Username + "\x00x"} {
		if actual := r.Lookup(t.Context(), name); !errors.As(actual.Err, new(user.UnknownUserError)) {
			t.Errorf("%q: got %v", name, actual)
		}
	}
}

func TestSuccessesAreCachedLongerThanFailures(t *testing.T) {
	for ttl, err := range map[time.Duration]error{300 * time.Second: nil, 30 * time.Second: user.UnknownUserError("sue")} {
		synctest.Test(t, func(t *testing.T) {
			callCount := 0
			r := newResolver(func(context.Context, string) ([]string, error) { callCount++; return nil, err })
			r.Lookup(t.Context(), "sue")
			time.Sleep(ttl - time.Second)
			if actual := r.Lookup(t.Context(), "sue"); callCount != 1 || !errors.Is(actual.Err, err) {
				t.Errorf("just before %v: %d calls, %v", ttl, callCount, actual)
			}
			time.Sleep(2 * time.Second)
			if _, ok := r.LookupCached("sue"); ok {
				t.Errorf("still cached after %v", ttl)
			}
		})
	}
}

func TestOutageReturnsStaleResultOrRetriesWithBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lookupErr error
		callCount := 0
		r := newResolver(func(context.Context, string) ([]string, error) { callCount++; return []string{"staff"}, lookupErr })
		r.Lookup(t.Context(), "sue")
		lookupErr = errors.New("down")
		time.Sleep(time.Hour)
		if actual := r.Lookup(t.Context(), "sue"); actual.Err != nil || !slices.Equal(actual.Groups, []string{"staff"}) {
			t.Errorf("got %v, expected the last successful result", actual)
		}
		time.Sleep(staleResultTTL)
		callCount = 0
		for range 600 {
			if actual := r.Lookup(t.Context(), "sue"); !actual.IsTemporary || actual.Groups != nil {
				t.Fatalf("a day later: %v", actual)
			}
			time.Sleep(100 * time.Millisecond)
		}
		if callCount != 6 { // after 0, 1, 3, 7, 15 and 31 s
			t.Errorf("%d calls in a minute", callCount)
		}
	})
}

func TestSharedLookupContinuesAfterCallerCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var callCount atomic.Int32
		r := newResolver(func(context.Context, string) ([]string, error) {
			callCount.Add(1)
			time.Sleep(5 * time.Second)
			return []string{"staff"}, nil
		})
		shortCtx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if actual := r.Lookup(shortCtx, "sue"); !errors.Is(actual.Err, context.DeadlineExceeded) {
			t.Errorf("got %v, expected context.DeadlineExceeded", actual)
		}
		if _, ok := r.LookupCached("sue"); ok {
			t.Error("a result was cached before the lookup completed")
		}
		if actual := r.Lookup(t.Context(), "sue"); len(actual.Groups) != 1 || callCount.Load() != 1 {
			t.Errorf("got %v after %d calls", actual, callCount.Load())
		}
	})
}

func TestBlockedLookupIsBoundedByTimeoutAndConcurrencyLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var callCount atomic.Int32
		unblock := make(chan struct{})
		defer close(unblock)
		r := newResolver(func(context.Context, string) ([]string, error) { callCount.Add(1); <-unblock; return nil, nil })
		start := time.Now()
		var callers sync.WaitGroup
		for i := range 100 {
			callers.Go(func() {
				actual := r.Lookup(t.Context(), strconv.Itoa(i))
				if actual.Err == nil || !strings.Contains(actual.Err.Error(), "no answer within 10s") {
					t.Errorf("got %v", actual)
				}
			})
		}
		callers.Wait()
		if elapsed := time.Since(start); elapsed != lookupTimeout || callCount.Load() != maxConcurrentLookups {
			t.Errorf("%d calls in %v", callCount.Load(), elapsed)
		}
	})
}

func TestFullCacheEvictsOldestUser(t *testing.T) {
	r := newResolver(func(context.Context, string) ([]string, error) { return nil, nil })
	for i := range maxCachedUsers + 1 {
		r.Lookup(t.Context(), strconv.Itoa(i))
	}
	_, isFirstCached := r.LookupCached("0")
	_, isSecondCached := r.LookupCached("1")
	if isFirstCached || !isSecondCached {
		t.Errorf("first cached: %v, second cached: %v", isFirstCached, isSecondCached)
	}
}
