package auth

import (
	"net/http"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/kube/readertoken"
)

// DropCleartextTokens removes each token whose audience is not exactly readertoken.Audience from
// r, unless r uses TLS. An intercepted token of that kind could be replayed against the API
// server, so sending it in cleartext must never succeed.
func DropCleartextTokens(r *http.Request) {
	if r.TLS != nil {
		return
	}
	for _, header := range []string{"Authorization", apiv1.TokenHeader} {
		if !readertoken.HasSchedulerAudience(r.Header.Get(header)) {
			r.Header.Del(header)
		}
	}
}

// describeAcceptedTokens returns the message for status 401. The message ends with the command
// that creates a token.
func describeAcceptedTokens(r *http.Request, namespace string) string {
	message := "Send a Kubernetes token as Authorization: Bearer TOKEN, or open the API with the chart's value rest.open. "
	if r.TLS == nil {
		message += "Without TLS (rest.tls), only a token for the audience " + readertoken.Audience + " alone is accepted. "
	}
	return message + "To get a token: " + readertoken.FormatCommand(namespace)
}
