package scheduling

import (
	"net/http"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/kube/readertoken"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// createToken returns a token for a ServiceAccount in f.namespace, with the given audiences.
func (f *fixture) createToken(account string, audiences ...string) string {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
	return must(f.client.CoreV1().ServiceAccounts(f.namespace).CreateToken(f.Context(),
		account, request, metav1.CreateOptions{})).Status.Token
}

func TestAnonymousMetricsAggregateDynamicQueuesUnderParent(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "8")
	f.updateConfigMap(newOverridesConfigMap(map[string]string{"queues.yaml": `
partitions:
- placementrules: [{name: provided, create: true}]
  queues: [{name: root, submitacl: "*", queues: [{name: a}, {name: teams, parent: true, resources: {max: {vcore: 2}}}]}]`}))
	leader := f.startReplica(withWildcardListener(true))
	for name, queue := range map[string]string{
		"first": "root.teams.secret-x", "second": "root.teams.secret-y.secret-z", "third": "root.a",
	} {
		f.waitForPod(f.createPod(name, queue, "1").Name, isBound)
	}
	for name, queue := range map[string]string{"fourth": "root.teams.secret-x", "fifth": "root.teams.secret-y.secret-z"} {
		f.waitForPod(f.createPod(name, queue, "1").Name, newPendingReasonPredicate("QueueLimit", ""))
	}
	token := f.createReaderToken(f.namespace)
	leader.waitForResponse("/api/v1/usage", token, http.StatusOK, "secret-x") // also updates the usage counters

	for _, path := range []string{"/metrics", "/ws/v1/metrics"} {
		leader.waitForResponse(path, token, http.StatusOK, `narwhal_waiting_pods{queue="root.teams.secret-x",reason="QueueLimit"} 1`)
		body := f.fetchBody(path)
		for line := range strings.Lines(body) {
			if strings.Contains(line, "secret") {
				t.Fatalf("%s shows %s", path, line)
			}
		}
		for _, expected := range []string{
			`narwhal_waiting_pods{queue="root.teams",reason="QueueLimit"} 2`,
			`narwhal_pod_wait_seconds_count{queue="root.teams"} 2`,
			`narwhal_pod_wait_seconds_count{queue="root.a"} 1`,
			`narwhal_usage_resource_seconds_total{pool="",queue="root.teams",resource="vcore"}`,
			`yunikorn_queue_resource{queue="root.teams",resource="vcore",state="allocated"} 2000`,
			`yunikorn_queue_app{queue="root.teams",state="accepted"}`,
			`yunikorn_root_teams_queue_container{state="allocated"} 2`,
		} {
			if !strings.Contains(body, expected) {
				t.Errorf("%s lacks %s", path, expected)
			}
		}
	}
	queueRoutes := []string{partitionPath + "/queues", partitionPath + "/queue/root.teams.secret-x", "/api/v1/queues"}
	for _, path := range append(queueRoutes, partitionPath+"/queue/root.absent") {
		leader.waitForResponse(path, "", http.StatusUnauthorized, "")
	}
	leader.stop()

	openReplica := f.startReplica(withWildcardListener(true), func(o *scheduler.Options) { o.AllowUnauthenticated = true })
	for _, path := range append(queueRoutes, "/metrics") {
		openReplica.waitForResponse(path, "", http.StatusOK, "root.teams.secret-x")
	}
}

func TestPlaintextListenerAcceptsOnlyTokensInvalidForAPIServer(t *testing.T) {
	f := newFixture(t, unlimitedQueues)
	apiServerToken := f.createServiceAccount("dashboard", readRBACRule)
	review := must(f.client.AuthenticationV1().TokenReviews().Create(t.Context(), &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: apiServerToken},
	}, metav1.CreateOptions{}))
	multiAudienceToken := f.createToken("dashboard", append(review.Status.Audiences, readertoken.Audience)...)
	leader := f.startReplica(withWildcardListener(true))
	standby := f.startReplica(withWildcardListener(true))
	for _, p := range []*replica{leader, standby} {
		p.waitForResponse("/api/v1/users", f.createToken("dashboard", readertoken.Audience), http.StatusOK, "")
		for _, token := range []string{apiServerToken, multiAudienceToken, clustertest.SharedCluster(t).Config().BearerToken} {
			f.requireNoError(checkResponse(insecureClient, http.MethodGet,
				p.url+"/api/v1/users", token, http.StatusUnauthorized, "Without TLS"))
		}
	}
}
