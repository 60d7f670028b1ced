package eventloop_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
)

// fixture is an event loop with one large node. It is also the loop's Dispatcher and Observer, and
// accepts bindLimit binds in total.
type fixture struct {
	*eventloop.Loop
	updates                         *eventloop.UpdateQueue
	bindLimit, bindCount, stepCount atomic.Int64
	bindSlotFreedSignal             chan struct{}
}

func (f *fixture) AvailableBinds() int               { return int(f.bindLimit.Load() - f.bindCount.Load()) }
func (f *fixture) BindSlotFreed() <-chan struct{}    { return f.bindSlotFreedSignal }
func (f *fixture) RecordChanges([]model.Change)      {}
func (f *fixture) ObserveStepDuration(time.Duration) { f.stepCount.Add(1) }
func (f *fixture) Dispatch(decisions []model.Decision) {
	for _, d := range decisions {
		if _, ok := d.(model.BindPod); ok {
			f.bindCount.Add(1)
		}
	}
}

func newFixture(bindLimit int64) *fixture {
	f := &fixture{updates: eventloop.NewUpdateQueue(), bindSlotFreedSignal: make(chan struct{}, 1)}
	f.bindLimit.Store(bindLimit)
	f.Loop = eventloop.New(engine.New(time.Now(), &policy.Partition{
		Root:  &policy.Queue{Name: "root", IsParent: true, SubmitACL: policy.ACL{AllowsAll: true}},
		Rules: []policy.PlacementRule{{Kind: policy.TagRule, Value: "namespace", CreatesQueue: true}},
	}, model.Options{}, model.NoopConstraints{}), f.updates, f, f)
	f.updates.Enqueue(eventloop.ObjectKey{Kind: "node"}, func(e *engine.Engine) {
		e.SetNode(&model.Node{Name: "n", Capacity: resource.List{resource.Pods: 1000}})
	})
	return f
}

func (f *fixture) addPod(uid model.UID) {
	f.updates.Enqueue(eventloop.ObjectKey{Name: string(uid)}, func(e *engine.Engine) {
		e.SetPod(&model.Pod{
			UID: uid, Namespace: "ns", Name: string(uid), Request: resource.List{resource.Pods: 1},
			Submission: model.Submission{App: "app", User: policy.User{Name: "u"}},
		})
	})
}

func (f *fixture) waitForView(t *testing.T) *model.View {
	t.Helper()
	synctest.Wait()
	view, err := f.View(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return view
}

func TestLaterUpdateReplacesQueuedUpdateWithSameKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(0)
		var seen []string
		for _, update := range []string{"a1", "b1", "a2"} {
			f.updates.Enqueue(eventloop.ObjectKey{Name: update[:1]}, func(*engine.Engine) { seen = append(seen, update) })
		}
		go f.Run(t.Context())
		synctest.Wait()
		if !slices.Equal(seen, []string{"a2", "b1"}) {
			t.Errorf("applied updates %v, expected [a2 b1]", seen)
		}
	})
}

func TestLoopIdlesWhileNoBindsAreAvailable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(3)
		for i := range 10 {
			f.addPod(model.UID(fmt.Sprint(i)))
		}
		go f.Run(t.Context())
		time.Sleep(time.Second)
		if f.bindCount.Load() != 3 || f.stepCount.Load() > 2 {
			t.Fatalf("%d binds in %d steps, expected 3 binds in at most 2 steps", f.bindCount.Load(), f.stepCount.Load())
		}
		f.bindLimit.Store(100)
		f.bindSlotFreedSignal <- struct{}{}
		synctest.Wait()
		if f.bindCount.Load() != 10 {
			t.Errorf("%d binds, expected 10", f.bindCount.Load())
		}
	})
}

func TestViewIsCachedUntilUpdateOrTimerChangesState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(1)
		f.addPod("p")
		go f.Run(t.Context())
		if first, second := f.waitForView(t), f.waitForView(t); first != second {
			t.Error("the view was rebuilt although the state did not change")
		}
		f.updates.Enqueue(eventloop.ObjectKey{Name: "p"}, func(e *engine.Engine) { e.RemovePod("p") })
		if state := f.waitForView(t).Apps[0].State; state != model.AppCompleting {
			t.Errorf("the application is %s after its last pod", state)
		}
		time.Sleep(time.Minute)
		if apps := f.waitForView(t).Apps; len(apps) != 0 {
			t.Errorf("the application is %s a minute later", apps[0].State)
		}
		if problems, err := f.CheckConsistency(t.Context()); len(problems) > 0 || err != nil {
			t.Errorf("audit: %v, %v", problems, err)
		}
	})
}

func TestViewBlocksUntilLoopRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if view, err := newFixture(1).View(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("view %v, error %v", view, err)
		}
	})
}
