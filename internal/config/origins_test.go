package config

import "testing"

func TestInvalidOriginAllowsNoOrigins(t *testing.T) {
	for _, text := range []string{"example.com", "localhost:3000", "https://",
		"https://*.example.com", "https://a/path", "https://me@a", "null", "https://a, b"} {
		c := Load(nil, newConfigMap(AllowedOriginsKey, text))
		assertContains(t, c.Diagnostics.Errors(), "is not an origin")
		assertEqual(t, c.Settings.Service.AllowedOrigins, nil)
	}
}
