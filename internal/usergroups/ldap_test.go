package usergroups

import (
	"context"
	"crypto/x509"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/cert"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// slapdServer is a running OpenLDAP server with the entries of testdata/people.ldif.
type slapdServer struct {
	plainPort, tlsPort string
	certificate        []byte
}

func listenOnLoopback(t *testing.T) (listener net.Listener, port string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func findClosedPort(t *testing.T) string {
	listener, port := listenOnLoopback(t)
	_ = listener.Close()
	return port
}

func startSlapd(t *testing.T) slapdServer {
	t.Helper()
	const program = "/usr/sbin/slapd"
	if _, err := os.Stat("/etc/ldap/schema/core.schema"); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatal("Debian's slapd is not installed")
		}
		t.Skip("Debian's slapd is not installed")
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	dir := writeSettingsDir(t, settingsFiles{"cert.pem": string(certificate), "key.pem": string(key)})
	testdata, _ := filepath.Abs("testdata")
	newCommand := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, append(args, "-f", filepath.Join(testdata, "slapd.conf"))...)
		cmd.Dir, cmd.Stderr = dir, t.Output()
		return cmd
	}
	if err := newCommand("-T", "add", "-l", filepath.Join(testdata, "people.ldif")).Run(); err != nil {
		t.Fatal(err)
	}

	s := slapdServer{findClosedPort(t), findClosedPort(t), certificate}
	server := newCommand("-d", "none", "-h", "ldap://127.0.0.1:"+s.plainPort+" ldaps://127.0.0.1:"+s.tlsPort)
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	if err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		conn, err := net.Dial("tcp", "127.0.0.1:"+s.tlsPort)
		return err == nil && conn.Close() == nil, nil
	}); err != nil {
		t.Fatal("slapd does not listen:", err)
	}
	return s
}

func TestLDAPResolver(t *testing.T) {
	server := startSlapd(t)
	sueGroups := []string{"sue", "analysts", "Sales, EMEA"}
	for _, c := range []struct {
		name, user  string
		settings    settingsFiles
		expected    []string
		expectedErr string
	}{
		{name: "the user comes first, then each leading CN", user: "sue", expected: sueGroups},
		{name: "an unknown user has only their own group", user: "nobody", expected: []string{"nobody"}},
		{name: "an asterisk is not a wildcard", user: "*", expected: []string{"*"}},
		{name: "parentheses do not end the filter", user: "sue)(uid=sue", expected: []string{"sue)(uid=sue"}},
		{name: "a name with metacharacters finds its entry", user: `r*d (%s) \é`, expected: []string{`r*d (%s) \é`, "robots"}},
		{
			name: "the filter may name the user twice", user: "sue",
			settings: settingsFiles{"Filter": "(|(host=%s)(uid=%s))"}, expected: sueGroups,
		},
		{name: "ReturnAttr need not list the groups", user: "sue", settings: settingsFiles{"ReturnAttr": "uid, host"}, expected: sueGroups},
		{
			name: "GroupAttr adds to memberOf", user: "sue", settings: settingsFiles{"GroupAttr": "seealso"},
			expected: append(sueGroups, "choir"),
		},
		{
			name: "Insecure accepts any certificate", user: "sue",
			settings: settingsFiles{"Port": server.tlsPort, "SSL": "true", "Insecure": "true"}, expected: sueGroups,
		},
		{
			name: "an untrusted certificate is rejected", user: "sue",
			settings: settingsFiles{"Port": server.tlsPort, "SSL": "true"}, expectedErr: "certificate",
		},
		{
			name: "without SSL, StartTLS checks the certificate", user: "sue", settings: settingsFiles{"SSL": ""},
			expectedErr: "cannot start TLS",
		},
		{name: "without SSL, StartTLS is used", user: "sue", settings: settingsFiles{"SSL": "", "Insecure": "true"}, expected: sueGroups},
		{name: "the TLS port needs SSL", user: "sue", settings: settingsFiles{"Port": server.tlsPort}, expectedErr: "SSL"},
		{name: "a wrong password is reported", user: "sue", settings: settingsFiles{"BindPassword": "wrong"}, expectedErr: "BindPassword"},
		{name: "a wrong base DN is reported", user: "sue", settings: settingsFiles{"BaseDN": "dc=other"}, expectedErr: "BaseDN"},
		{
			name: "an unreachable server is reported", user: "sue", settings: settingsFiles{"Port": findClosedPort(t)},
			expectedErr: "cannot connect to the LDAP server 127.0.0.1",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			settings := settingsFiles{"Port": server.plainPort, "SSL": "false"}
			maps.Copy(settings, c.settings)
			actual := mustNewResolver(t, policy.LDAPResolver, writeSettingsDir(t, settings)).Lookup(t.Context(), c.user)
			hasUnexpectedErr := actual.Err != nil && !strings.Contains(actual.Err.Error(), c.expectedErr)
			if !slices.Equal(actual.Groups, c.expected) || hasUnexpectedErr {
				t.Errorf("got %q, %v; expected %q, %s", actual.Groups, actual.Err, c.expected, c.expectedErr)
			}
		})
	}

	t.Run("a trusted certificate is accepted", func(t *testing.T) {
		client, err := loadLDAPClient(writeSettingsDir(t, settingsFiles{"Port": server.tlsPort, "SSL": "true"}))
		if err != nil {
			t.Fatal(err)
		}
		client.tlsConfig.RootCAs = x509.NewCertPool()
		client.tlsConfig.RootCAs.AppendCertsFromPEM(server.certificate)
		if actual, err := client.lookupGroups(t.Context(), "sue"); !slices.Equal(actual, sueGroups) {
			t.Errorf("got %q, %v", actual, err)
		}
	})
}

func TestUnresponsiveLDAPServerTimesOut(t *testing.T) {
	_, port := listenOnLoopback(t)
	client, err := loadLDAPClient(writeSettingsDir(t, settingsFiles{"Port": port}))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if actual, err := client.lookupGroups(ctx, "sue"); err == nil {
		t.Errorf("got %q", actual)
	}
}
