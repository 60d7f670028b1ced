package registration

import (
	"fmt"
	"slices"

	regv1 "k8s.io/api/admissionregistration/v1"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// maxMatchConditions is the API server's limit for one webhook.
const maxMatchConditions = 64

// nameCondition limits the validating webhook to the two configuration ConfigMaps, so that it does
// not delay writes to others, such as the scheduler's records. It is not part of a Scope.
var nameCondition = regv1.MatchCondition{
	Name:       "admission.narwhal/configmap-name",
	Expression: fmt.Sprintf("request.name in [%q, %q]", config.DefaultsConfigMapName, config.OverridesConfigMapName),
}

func isNameCondition(condition regv1.MatchCondition) bool {
	return condition.Name == nameCondition.Name
}

func removeNameCondition(conditions []regv1.MatchCondition) []regv1.MatchCondition {
	return slices.DeleteFunc(slices.Clone(conditions), isNameCondition)
}

func appendNameCondition(conditions []regv1.MatchCondition) []regv1.MatchCondition {
	if len(conditions) >= maxMatchConditions {
		return conditions
	}
	return append(slices.Clip(conditions), nameCondition)
}
