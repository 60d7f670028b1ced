package controlplane

import (
	"strings"
	"testing"

	"go.uber.org/zap"
)

func TestEtcdClientLoggerIsReplaced(t *testing.T) {
	// The original logger has the level Info, and the replacement has Warn.
	if etcdClientLogger == nil || etcdClientLogger.Level() != zap.WarnLevel || !strings.HasSuffix(etcdClientLogger.Name(), "etcd-client") {
		t.Error("the API server's etcd client logs to standard error: find its logger's new name")
	}
}
