package gangspec_test

import (
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

func TestPlaceholderIgnoresTaskGroupIdentity(t *testing.T) {
	pod := buildPlaceholder(t, newAnnotatedPod(wellknown.TaskGroupsAnnotation, `[{"name": "a", "minMember": 1, "minResource": {"cpu": 1},
  "labels": {"yunikorn.apache.org/username": "root", "team": "ml"},
  "annotations": {"yunikorn.apache.org/user.info": "{\"user\":\"root\"}"}}]`), "app", config.ServiceSettings{})
	if pod.Labels[wellknown.LegacyUserLabel]+pod.Annotations[wellknown.UserInfoAnnotation] != "" || pod.Labels["team"] != "ml" {
		t.Errorf("labels %v, annotations %v", pod.Labels, pod.Annotations)
	}
}
