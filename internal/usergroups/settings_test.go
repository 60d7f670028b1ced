package usergroups

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// settingsFiles maps a settings file's name to its content.
type settingsFiles map[string]string

var validSettings = settingsFiles{
	"Host": "127.0.0.1", "Port": "389", "BaseDN": "dc=example,dc=com", "Filter": "(&(objectClass=account)(uid=%s))",
	"GroupAttr": "memberOf", "ReturnAttr": "memberOf", "BindUser": "cn=admin,dc=example,dc=com", "BindPassword": "open sesame",
}

// writeSettingsDir writes validSettings, overridden by changes, to a temporary directory and
// returns its path.
func writeSettingsDir(t *testing.T, changes settingsFiles) string {
	t.Helper()
	dir, all := t.TempDir(), maps.Clone(validSettings)
	maps.Copy(all, changes)
	for name, content := range all {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestSettingsIgnoreLineEndingsAndBOM(t *testing.T) {
	expected, err := loadLDAPClient(writeSettingsDir(t, settingsFiles{"SSL": "false"}))
	if err != nil {
		t.Fatal(err)
	}
	for _, format := range []string{"?\n", "?\r\n", "\ufeff?\r\n\r\n"} {
		saved := settingsFiles{"SSL": strings.Replace(format, "?", "False", 1)}
		for name, value := range validSettings {
			saved[name] = strings.Replace(format, "?", value, 1)
		}
		if actual, err := loadLDAPClient(writeSettingsDir(t, saved)); !reflect.DeepEqual(actual, expected) {
			t.Errorf("saved as %q: got %+v, %v", format, actual, err)
		}
	}
}

func TestInvalidSettingsAreReportedByKey(t *testing.T) {
	for expected, dir := range map[string]string{
		"missing or empty: Host, Port, BaseDN, Filter, GroupAttr, ReturnAttr, BindUser, BindPassword": filepath.Join(t.TempDir(), "absent"),

		"missing or empty: BindPassword (": writeSettingsDir(t, settingsFiles{"BindPassword": "\n"}),
		`Host is "ldap://127.0.0.1"`:       writeSettingsDir(t, settingsFiles{"Host": "ldap://127.0.0.1"}),
		`Port is "70000"`:                  writeSettingsDir(t, settingsFiles{"Port": "70000"}),
		`Filter is "(uid=sue)"`:            writeSettingsDir(t, settingsFiles{"Filter": "(uid=sue)"}),
		`Filter is "(uid=%s"`:              writeSettingsDir(t, settingsFiles{"Filter": "(uid=%s"}),
		`SSL is "maybe"`:                   writeSettingsDir(t, settingsFiles{"SSL": "maybe"}),
	} {
		_, err := New(policy.LDAPResolver, dir)
		if err == nil || !strings.Contains(err.Error(), expected) || !strings.Contains(err.Error(), dir) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}
