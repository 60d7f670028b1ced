package gang

import (
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

func TestReplacedControllersAreIndependentOfPodOrder(t *testing.T) {
	newPod := func(name, instanceID string, second int64) *model.Pod {
		return &model.Pod{Controller: model.ControllerRef{Name: name, InstanceID: instanceID}, CreatedAt: time.Unix(second, 0)}
	}
	for name, c := range map[string]struct {
		pods                        []*model.Pod
		expectedReplacedControllers []string
	}{
		"controller recreated twice": {
			[]*model.Pod{newPod("a", "1", 0), newPod("a", "1", 1), newPod("a", "2", 5), newPod("a", "3", 9), newPod("a", "3", 9)},
			[]string{"1", "2"},
		},
		"different controller names":   {[]*model.Pod{newPod("a", "1", 0), newPod("b", "2", 5), newPod("", "", 9)}, nil},
		"equal creation times":         {[]*model.Pod{newPod("a", "1", 3), newPod("a", "2", 3)}, nil},
		"leader with workers":          {[]*model.Pod{newPod("a", "", 3), newPod("a", "1", 3), newPod("a", "1", 4)}, nil},
		"recreated leader":             {[]*model.Pod{newPod("a", "", 0), newPod("a", "1", 0), newPod("a", "", 5)}, []string{"1"}},
		"recreated leader and workers": {[]*model.Pod{newPod("a", "1", 0), newPod("a", "", 5), newPod("a", "2", 5)}, []string{"1"}},
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			var history controllerHistory
			for _, p := range rapid.Permutation(c.pods).Draw(t, "order") {
				history.observePod(p)
			}
			var actual []string
			for controller := range maps.Keys(history.replacedControllers) {
				actual = append(actual, controller.InstanceID)
			}
			slices.Sort(actual)
			if !slices.Equal(actual, c.expectedReplacedControllers) {
				t.Errorf("replaced instance IDs = %q, expected %q", actual, c.expectedReplacedControllers)
			}
		}))
	}
}

func TestControllerHistoryRetainsOnlyControllersWithPods(t *testing.T) {
	var history controllerHistory
	var pods []*cache.Pod
	controllers := []model.ControllerRef{
		{Name: "a", InstanceID: "1"},
		{Name: "b", InstanceID: "1"},
		{Name: "a", InstanceID: "2"},
		{Name: "a", InstanceID: "3"},
	}
	for i, controller := range controllers {
		pods = append(pods, &cache.Pod{Pod: &model.Pod{Controller: controller, CreatedAt: time.Unix(int64(i), 0)}})
		history.observePod(pods[i].Pod)
	}
	history.retainControllersWithPods(pods[2:])
	if len(history.latestInstanceByName) != 1 || !maps.Equal(history.replacedControllers, map[model.ControllerRef]bool{pods[2].Controller: true}) {
		t.Errorf("latest = %v and replaced = %v, expected one latest controller and only %v replaced",
			history.latestInstanceByName, history.replacedControllers, pods[2].Controller)
	}
}
