package client

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
)

func TestTokenForOtherAudienceIsSentOnlyOverTLS(t *testing.T) {
	requireToken := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(apiv1.TokenHeader) == "" {
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = w.Write([]byte(`{"status_code": 401}`))
			return
		}
		_, _ = w.Write([]byte(`{}`))
	})
	for server, expectSent := range map[*httptest.Server]bool{
		httptest.NewServer(requireToken):    false,
		httptest.NewTLSServer(requireToken): true,
	} {
		t.Cleanup(server.Close)
		c, err := NewDirect(server.URL, rest.TLSClientConfig{Insecure: true})
		if err != nil {
			t.Fatal(err)
		}
		c.Token = "for-the-api-server"
		_, err = c.FetchUsage(t.Context(), nil)
		isSent := err == nil
		isHintMissing := err != nil && !strings.Contains(err.Error(), "--audience narwhal")
		if isSent != expectSent || isHintMissing {
			t.Errorf("%s: error is %v, expected token sent: %t", server.URL, err, expectSent)
		}
	}
}
