package admissionpolicy

import (
	"encoding/json"
	"regexp"
	"slices"
	"testing"

	regv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/cel/environment"
	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// oldestSupportedEnv is the CEL environment that Kubernetes 1.30 uses for new expressions.
var oldestSupportedEnv = environment.MustBaseEnvSet(version.MajorMinor(1, 29)).NewExpressionsEnv()

func evaluateExpression(t *rapid.T, expression string, variables map[string]any) any {
	parsed, issues := oldestSupportedEnv.Parse(expression)
	if err := issues.Err(); err != nil {
		t.Fatal(err)
	}
	program, err := oldestSupportedEnv.Program(parsed)
	if err != nil {
		t.Fatal(err)
	}
	value, _, err := program.Eval(map[string]any{"variables": variables})
	if err != nil {
		t.Fatal(err)
	}
	return value
}

var specialCharacterStrings = rapid.OneOf(rapid.String(),
	rapid.StringOf(rapid.RuneFrom([]rune("\\\"'<>&\u2028\u2029\x00\x1f\x7f\b\f\n\r\tnu,]😀"))))

// The names include control characters, which a token can contain although HTTP headers cannot.
func TestUserInfoEncodingMatchesEncodingJSON(t *testing.T) {
	variables := buildVariables(&config.Load(nil, nil).Settings.Admission)
	rapid.Check(t, func(t *rapid.T) {
		requester := struct {
			User   string   `json:"user"`
			Groups []string `json:"groups,omitempty"`
		}{specialCharacterStrings.Draw(t, "user"), rapid.SliceOfN(specialCharacterStrings, 0, 4).Draw(t, "groups")}
		values := map[string]any{"user": requester.User, "groups": requester.Groups}
		for _, name := range []string{"names", "stamp"} {
			i := slices.IndexFunc(variables, func(v regv1.Variable) bool { return v.Name == name })
			values[name] = evaluateExpression(t, variables[i].Expression, values)
		}
		expected, _ := json.Marshal(requester)
		if actual := values["stamp"].(interface{ Value() any }).Value(); actual != string(expected) {
			t.Fatalf("got %s, expected %s", actual, expected)
		}
		if !regexp.MustCompile(userInfoPattern).Match(expected) {
			t.Fatalf("%s does not match userInfoPattern", expected)
		}
	})
}

func TestQuotedStringEvaluatesToOriginal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := specialCharacterStrings.Draw(t, "text")
		if actual := evaluateExpression(t, quoteCEL(expected), nil).(interface{ Value() any }).Value(); actual != expected {
			t.Fatalf("got %q, expected %q", actual, expected)
		}
	})
}
