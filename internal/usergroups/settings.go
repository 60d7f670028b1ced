package usergroups

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/go-ldap/ldap/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// DefaultLDAPDir is the mount path of the Secret that contains the LDAP settings.
const DefaultLDAPDir = "/run/secrets/ldap"

// settingsReader reads a directory that has one file per setting. It accumulates problems so that
// one error can report all of them.
type settingsReader struct {
	dir           string
	missingKeys   []string
	errorMessages []string
}

func loadLDAPClient(dir string) (*ldapClient, error) {
	r := &settingsReader{dir: dir}
	host := r.readHost()
	client := &ldapClient{
		address:          net.JoinHostPort(host, r.readPort()),
		baseDN:           r.readRequiredSetting("BaseDN", strings.TrimSpace),
		searchFilter:     r.readFilter(),
		groupAttribute:   r.readRequiredSetting("GroupAttr", strings.TrimSpace),
		returnAttributes: strings.Fields(strings.ReplaceAll(r.readRequiredSetting("ReturnAttr", strings.TrimSpace), ",", " ")),
		bindUser:         r.readRequiredSetting("BindUser", strings.TrimSpace),
		// Spaces may be part of a password.
		bindPassword: r.readRequiredSetting("BindPassword", func(text string) string { return strings.TrimRight(text, "\r\n") }),
	}
	ssl, isSSLSet := r.readBool("SSL")
	insecure, _ := r.readBool("Insecure")
	if ssl || !isSSLSet {
		client.usesStartTLS = !isSSLSet
		client.tlsConfig = &tls.Config{ServerName: host, InsecureSkipVerify: insecure}
	}
	if len(r.missingKeys) > 0 {
		r.addErrorf("missing or empty: %s (mount a Secret with these keys there, or remove usergroupresolver from the queue file)",
			strings.Join(r.missingKeys, ", "))
	}
	if len(r.errorMessages) > 0 {
		return nil, fmt.Errorf("LDAP settings in %s: %s", dir, strings.Join(r.errorMessages, "; "))
	}
	return client, nil
}

func (r *settingsReader) addErrorf(format string, args ...any) {
	r.errorMessages = append(r.errorMessages, fmt.Sprintf(format, args...))
}

// readFile returns the content of a setting's file, decoded according to its byte order mark, or
// "" if the file does not exist.
func (r *settingsReader) readFile(name string) string {
	content, err := os.ReadFile(filepath.Join(r.dir, name))
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.addErrorf("%s cannot be read: %v", name, err)
	}
	return string(content)
}

func (r *settingsReader) readRequiredSetting(name string, trim func(string) string) string {
	value := trim(r.readFile(name))
	if value == "" {
		r.missingKeys = append(r.missingKeys, name)
	}
	return value
}

func (r *settingsReader) readHost() string {
	host := strings.Trim(r.readRequiredSetting("Host", strings.TrimSpace), "[]")
	if strings.ContainsAny(host, "/: ") && net.ParseIP(host) == nil {
		r.addErrorf("Host is %q: give only a name or address, and set Port and SSL", host)
	}
	return host
}

func (r *settingsReader) readPort() string {
	port := strings.Trim(r.readRequiredSetting("Port", strings.TrimSpace), `"'`)
	if number, _ := strconv.Atoi(port); port != "" && (number < 1 || number > 65535) {
		r.addErrorf("Port is %q: give a number, usually 389, or 636 with SSL", port)
	}
	return port
}

func (r *settingsReader) readFilter() string {
	filter := r.readRequiredSetting("Filter", strings.TrimSpace)
	_, err := ldap.CompileFilter(buildUserFilter(filter, "user"))
	isValid := err == nil && strings.Contains(filter, userPlaceholder)
	if filter != "" && !isValid {
		r.addErrorf("Filter is %q: give an LDAP filter with %%s for the user, such as (uid=%%s)", filter)
	}
	return filter
}

func (r *settingsReader) readBool(name string) (value, isSet bool) {
	text := strings.Trim(strings.TrimSpace(r.readFile(name)), `"'`)
	value, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		r.addErrorf("%s is %q: give true or false", name, text)
	}
	return value, text != ""
}
