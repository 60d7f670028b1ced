package prediction

import (
	"strconv"
	"testing"
	"time"
)

func TestHistoryIsBoundedAndRetainsActiveKeys(t *testing.T) {
	var history History
	newKey := func(user string) HistoryKey {
		return HistoryKey{User: user, RecurrenceKey: "job", RunTimeLimit: MaxRunDuration, MemberCount: 1}
	}
	for run := range maxKeysPerGeneration {
		id := RunID{StartUnixNanos: int64(run)}
		history.AddRun(newKey(strconv.Itoa(run)), CompletedRun{ID: id, Duration: time.Hour})
		if run%100 == 0 {
			history.AddRun(newKey("ada"), CompletedRun{ID: id, Duration: time.Minute})
		}
	}
	activeUserKeys := newKey("ada").listFallbackKeys()
	keyCount := len(history.currentGeneration) + len(history.previousGeneration)
	if keyCount > 2*(maxKeysPerGeneration+len(activeUserKeys)) {
		t.Errorf("the history stores %d keys, expected at most two generations", keyCount)
	}
	if runs, _ := history.lookupRuns(activeUserKeys[0]); len(runs.durationsInSeconds) != maxRunsPerKey {
		t.Errorf("the history stores %d runs of an active user, expected %d", len(runs.durationsInSeconds), maxRunsPerKey)
	}
	if actual := history.PredictRunTime(newKey("0")); actual.GeometricMean != 0 {
		t.Errorf("the predicted run time of the first user is %s, expected no prediction", actual.GeometricMean)
	}
}
