package httpserver

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// RestrictOrigins grants cross-origin access (CORS) to next only for the origins that allowed
// returns. It also prevents DNS rebinding to 127.0.0.1, where a port-forward listens: except for
// probes, a request to a loopback address is denied with 403 unless its Host is local or belongs
// to an allowed origin.
func RestrictOrigins(allowed func() config.Origins, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origins := allowed()
		local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
		isProbe := r.URL.Path == "/healthz" || r.URL.Path == "/readyz"
		isLoopback := local != nil && local.IP.IsLoopback()
		if isLoopback && !isProbe && !IsLocalHost(r.Host) && !origins.ContainsHost(parseHostName(r.Host)) {
			message := fmt.Sprintf("On a loopback address the host must be localhost or a loopback address, not %.260q; "+
				"use one of those, or name the site in the setting %s", r.Host, config.AllowedOriginsKey)
			(&StatusError{http.StatusForbidden, message}).Write(w)
			return
		}
		if len(origins) > 0 {
			w.Header().Add("Vary", "Origin")
		}
		if origin := r.Header.Get("Origin"); origin != "" && origins.Allows(origin) {
			w.Header().Set("Access-Control-Allow-Origin", origin)
		}
		next.ServeHTTP(w, r)
	})
}

// IsLocalHost reports whether host, the value of a Host header, is localhost or a loopback
// address.
func IsLocalHost(host string) bool {
	name := parseHostName(host)
	address, _ := netip.ParseAddr(name)
	return address.IsLoopback() || strings.EqualFold(name, "localhost")
}

func parseHostName(host string) string {
	return strings.TrimSuffix((&url.URL{Host: host}).Hostname(), ".")
}
