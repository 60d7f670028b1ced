package config

import (
	"net/url"
	"slices"
	"strings"
)

const anyOrigin = "*"

// Origins lists the origins that may read the REST API from a browser (CORS), in the format of the
// Origin header.
type Origins []string

// Allows reports whether o contains origin or the wildcard.
func (o Origins) Allows(origin string) bool {
	return slices.Contains(o, anyOrigin) || slices.Contains(o, origin)
}

// ContainsHost reports whether o contains the wildcard, or an origin with the host name on any
// port.
func (o Origins) ContainsHost(name string) bool {
	return slices.ContainsFunc(o, func(origin string) bool {
		originURL, err := url.Parse(origin)
		return origin == anyOrigin || err == nil && strings.EqualFold(originURL.Hostname(), name)
	})
}

func parseOrigins(text string) (Origins, *valueError) {
	if len(text) > maxValueLength {
		return nil, valueErrorf("name fewer sites", "the list is longer than %d KiB", maxValueLength>>10)
	}
	defaultPorts := map[string]string{"http": ":80", "https": ":443"}
	var origins Origins
	for origin := range strings.SplitSeq(strings.ToLower(text), ",") {
		origin = strings.TrimSuffix(strings.TrimSpace(origin), "/")
		switch originURL, err := url.Parse(origin); {
		case origin == "":
		case origin == anyOrigin:
			origins = append(origins, origin)
		case err != nil || originURL.Hostname() == "" || origin != originURL.Scheme+"://"+originURL.Host || strings.Contains(origin, "*"):
			return nil, valueErrorf(
				`write a scheme, a host and perhaps a port, such as "https://grafana.example.com:3000", or * for every site`,
				"%s is not an origin", quoteTruncated(origin))
		default:
			origins = append(origins, strings.TrimSuffix(origin, defaultPorts[originURL.Scheme]))
		}
	}
	return origins, nil
}
