package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// recordRunTimes runs one pod of user for each of runTimes, in order, to build the user's run
// history.
func (fc *fakeCluster) recordRunTimes(user string, runTimes ...time.Duration) {
	for _, d := range runTimes {
		fc.submitPods("past", "root.q", 1, withUser(user))
		fc.advanceTime(d)
		fc.finishPods("past", 1)
	}
}

func withRecurrenceKey(name string) podOption { return func(p *model.Pod) { p.RecurrenceKey = name } }

func repeatDurationInMinutes(count int, minutes time.Duration) []time.Duration {
	return slices.Repeat([]time.Duration{minutes * time.Minute}, count)
}

func TestPredictionsUseOwnUserHistoryAndCauseBoundedDelay(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 1)
	fc.addNode("b", 1)
	fc.addNode("c", 1)
	fc.recordRunTimes("ada", repeatDurationInMinutes(3, 10)...)
	fc.recordRunTimes("nobody", repeatDurationInMinutes(3, 10)...)
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods("wide", "root.q", 3, withAnonymousUser, withGangMembership(newWaitStyleGang(3, 1), "all"))
	fc.submitPods("ben", "root.q", 1, withUser("ben"))
	fc.submitPods("anyone", "root.q", 1, withAnonymousUser)
	fc.submitPods("service", "root.q", 1, withUser("ada"), withRecreatingController)
	fc.submitPods("overrun", "root.q", 1, withUser("ada"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("ben=0 anyone=0 service=0 overrun=1")

	fc.advanceTime(time.Hour)
	fc.deleteTerminatingPods()
	fc.advanceTime(97 * time.Hour)
	fc.submitPods("again", "root.q", 1, withUser("ada"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("overrun=1 again=0")
	fc.finishPods("overrun", 1)
	fc.expectRunningPodCounts("wide=3")
}

func TestOlderLowPriorityBacklogCannotDelayReservationIndefinitely(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 1)
	fc.addNode("b", 1)
	fc.recordRunTimes("ada", repeatDurationInMinutes(3, 1)...)
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods("brief", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Minute))
	fc.submitPods("backlog", "root.q", 1, withUser("ada"))
	fc.advanceTime(time.Second)
	fc.submitPods("wide", "root.q", 2, withAnonymousUser, withPriority(1), withGangMembership(newWaitStyleGang(2, 1), "all"))
	for _, d := range []time.Duration{time.Minute, time.Hour, 97 * time.Hour} {
		fc.advanceTime(d)
		fc.deleteTerminatingPods()
		fc.runUntilIdle()
	}
	fc.submitPods("again", "root.q", 1, withUser("ada"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("backlog=1 again=0")
}

func TestPredictionBasedBackfillRequiresBenefitAboveExpectedDelay(t *testing.T) {
	bimodalRunTimes := slices.Concat(repeatDurationInMinutes(4, 5), repeatDurationInMinutes(1, 600), repeatDurationInMinutes(4, 5))
	for name, c := range map[string]struct {
		pastRunTimes       []time.Duration
		gangSize           int
		blockingPodRunTime time.Duration
		expected           string
	}{
		"always short":                          {repeatDurationInMinutes(8, 5), 16, 10 * time.Minute, "job=1"},
		"only two runs":                         {repeatDurationInMinutes(2, 5), 16, time.Hour, "job=0"},
		"three runs":                            {repeatDurationInMinutes(3, 5), 16, time.Hour, "job=1"},
		"always a little too long":              {repeatDurationInMinutes(8, 12), 16, 10 * time.Minute, "job=0"},
		"sometimes long, large reservation":     {bimodalRunTimes, 16, time.Hour, "job=0"},
		"sometimes long, small reservation":     {bimodalRunTimes, 2, time.Hour, "job=1"},
		"sometimes long, distant planned start": {bimodalRunTimes, 16, 6 * time.Hour, "job=1"},
		"only the oldest run is long":           {slices.Concat(repeatDurationInMinutes(1, 600), repeatDurationInMinutes(40, 5)), 16, time.Hour, "job=1"},
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("q")))
			fc.addNode("n", int64(c.gangSize))
			fc.recordRunTimes("ada", c.pastRunTimes...)
			fc.submitPods("busy", "root.q", 1, withAnonymousUser, withMaxRunTime(c.blockingPodRunTime))
			fc.submitPods("wide", "root.q", c.gangSize, withAnonymousUser, withGangMembership(newWaitStyleGang(c.gangSize, 1), "all"))
			fc.submitPods("job", "root.q", 1, withUser("ada"))
			fc.advanceTime(time.Second)
			fc.expectRunningPodCounts(c.expected)
		})
	}
}

func TestPredictionUsesLongRunsOncePodExceedsShortRunTimes(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 1)
	fc.recordRunTimes("ada", slices.Concat(repeatDurationInMinutes(1, 300), repeatDurationInMinutes(8, 5))...)
	fc.submitPods("job", "root.q", 1, withUser("ada"))
	fc.submitPods("next", "root.q", 1, withAnonymousUser)
	fc.advanceTime(time.Second)
	fc.expectEstimate("next", 5*time.Minute, model.BasisHistory)
	fc.advanceTime(10 * time.Minute)
	fc.expectEstimate("next", 290*time.Minute, model.BasisHistory)
	fc.advanceTime(5 * time.Hour)
	fc.expectEstimate("next", 291*time.Minute, model.BasisHistory) // twice the longest run plus a minute, less the elapsed time
}

func TestPredictionPrefersWorkloadHistoryToUserHistory(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	for range 3 {
		fc.submitPods("past", "root.q", 1, withRecurrenceKey("report"))
		fc.advanceTime(5 * time.Minute)
		fc.finishPods("past", 1)
	}
	fc.recordRunTimes("ada", repeatDurationInMinutes(5, 600)...)
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods("wide", "root.q", 4, withAnonymousUser, withGangMembership(newWaitStyleGang(4, 1), "all"))
	fc.submitPods("report", "root.q", 1, withRecurrenceKey("report"))
	fc.submitPods("train", "root.q", 1, withRecurrenceKey("train"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("report=1 train=0")
}

func TestDeletedPodRunTimeDoesNotAffectPredictionsForOtherWorkloads(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	for range 3 {
		fc.submitPods("past", "root.q", 1, withRecurrenceKey("executor"))
		fc.advanceTime(time.Minute)
		fc.terminatePod(fc.listRunningPods("past")[0].UID)
		fc.deleteTerminatingPods()
	}
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods("wide", "root.q", 4, withAnonymousUser, withGangMembership(newWaitStyleGang(4, 1), "all"))
	fc.submitPods("executor", "root.q", 1, withRecurrenceKey("executor"))
	fc.submitPods("train", "root.q", 1, withRecurrenceKey("train"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("executor=1 train=0")
}

func TestFailedRunOnlyIncreasesPrediction(t *testing.T) {
	for name, c := range map[string]struct {
		succeededRunTimes, failedRunTimes []time.Duration
		expected                          time.Duration
		basis                             model.EstimateBasis
	}{
		"three successes": {repeatDurationInMinutes(3, 30), nil, 30 * time.Minute, model.BasisHistory},
		"only failures":   {nil, repeatDurationInMinutes(8, 1), 0, model.BasisUnknown},
		"short failures":  {repeatDurationInMinutes(3, 30), repeatDurationInMinutes(40, 1), 30 * time.Minute, model.BasisHistory},
		"a long failure":  {repeatDurationInMinutes(3, 30), repeatDurationInMinutes(1, 300), 300 * time.Minute, model.BasisHistory},
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("q")))
			fc.addNode("n", 1)
			fc.recordRunTimes("ada", c.succeededRunTimes...)
			for _, runTime := range c.failedRunTimes {
				fc.submitPods("past", "root.q", 1, withUser("ada"))
				fc.advanceTime(runTime)
				fc.engine.SetPodExitStatus(fc.listRunningPods("past")[0].UID, model.ExitFailed)
				fc.finishPods("past", 1)
			}
			fc.submitPods("job", "root.q", 1, withUser("ada"))
			fc.submitPods("next", "root.q", 1, withAnonymousUser)
			fc.advanceTime(time.Second)
			fc.expectEstimate("next", c.expected, c.basis)
		})
	}
}

func TestPodDeniedBackfillStillHasEstimate(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 16)
	fc.recordRunTimes("ada", slices.Concat(repeatDurationInMinutes(4, 5), repeatDurationInMinutes(1, 600), repeatDurationInMinutes(4, 5))...)
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods("wide", "root.q", 16, withAnonymousUser, withMaxRunTime(time.Hour), withGangMembership(newWaitStyleGang(16, 1), "all"))
	fc.submitPods("job", "root.q", 1, withUser("ada"))
	fc.advanceTime(time.Second)
	fc.expectEstimate("job", 2*time.Hour, model.BasisRunTimeLimits)
}

// In this test, short jobs arrive faster than they finish, and some run much longer than the other
// jobs of their user.
func TestPredictionsCauseNoStarvationOrTermination(t *testing.T) {
	const maxRunMinutes = 60
	rapid.Check(t, func(t *rapid.T) {
		nodes, size := rapid.IntRange(1, 4).Draw(t, "nodes"), rapid.IntRange(2, 4).Draw(t, "size")
		quota := rapid.IntRange(size, nodes*size+1).Draw(t, "quota")
		gen := &eventGenerator{drawInt: newRapidSource(t), fakeCluster: newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(int64(quota)))))}
		for i := range nodes {
			gen.addNode(fmt.Sprint("n", i), int64(size))
		}
		rng, runTimes := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), map[model.UID]time.Duration{}
		userProfiles := [][]podOption{
			{withUser("ada")}, {withUser("ben")}, {withUser("cy"), withMaxRunTime(2 * maxRunMinutes * time.Minute)}, {withAnonymousUser},
		}[:gen.drawInt(1, 4)]
		simulateMinute := func() {
			for len(gen.listPodsByPrefix("short")) < len(gen.listRunningPods("short"))+4 {
				app := fmt.Sprint("app", gen.createdPodCount)
				gen.submitPods("short", "root.q", 1, append(slices.Clone(userProfiles[rng.IntN(len(userProfiles))]), withAppID(app))...)
			}
			gen.advanceTime(time.Minute)
			for _, p := range gen.listRunningPods("short") {
				if runTimes[p.UID] == 0 {
					runTimes[p.UID] = time.Duration(1+rng.IntN([]int{3, 10, 10, maxRunMinutes}[rng.IntN(4)])) * time.Minute
				}
				if gen.now.Sub(p.BoundAt) >= runTimes[p.UID] {
					gen.removePod(p.UID)
				}
			}
		}
		for range gen.drawInt(0, 30) {
			simulateMinute()
		}
		if members := gen.drawInt(1, min(quota, nodes*size)); members == 1 {
			gen.submitPods("large", "root.q", 1, withAnonymousUser, withCPU(int64(size)))
		} else {
			gen.submitPods("large", "root.q", members, withAnonymousUser, withGangMembership(newWaitStyleGang(members, 1), "all"))
		}
		for waitedMinutes := 0; len(gen.listRunningPods("large")) == 0; waitedMinutes++ {
			simulateMinute()
			if waitedMinutes > 8*maxRunMinutes {
				t.Fatalf("the large job has waited %d minutes: %s", waitedMinutes, gen.describeState())
			}
		}
		evicted, expired := filterDecisions[model.EvictPod](gen.decisionLog), filterDecisions[model.ExpirePod](gen.decisionLog)
		if len(evicted)+len(expired) > 0 {
			t.Fatalf("pods within their limits were terminated: %v %v", evicted, expired)
		}
	})
}

func TestLongRunningPodRunTimeIsNotPredictedFromJobHistory(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 2)
	fc.recordRunTimes("ada", repeatDurationInMinutes(4, 5)...)
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods("wide", "root.q", 2, withAnonymousUser, withGangMembership(newWaitStyleGang(2, 1), "all"))
	fc.submitPods("service", "root.q", 1, withUser("ada"), withRecreatingController, withMaxRunTime(24*time.Hour))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("service=0")
}

func TestRunTimePredictionIgnoresOtherUserOfApplication(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 3)
	fc.recordRunTimes("ada", repeatDurationInMinutes(4, 5)...)
	fc.submitPods("first", "root.q", 1, withUser("ada"), withAppID("shared"), withMaxRunTime(time.Hour))
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.runUntilIdle()
	fc.submitPods("wide", "root.q", 3, withAnonymousUser, withPriority(1), withGangMembership(newWaitStyleGang(3, 1), "all"))
	fc.submitPods("ben", "root.q", 1, withUser("ben"), withAppID("shared"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("ben=0")
}
