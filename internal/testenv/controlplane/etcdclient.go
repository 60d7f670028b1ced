package controlplane

import (
	"strings"
	_ "unsafe" // for go:linkname

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	_ "k8s.io/apiserver/pkg/storage/storagebackend/factory" // its init must run before this package's
	"k8s.io/klog/v2"
)

// etcdClientLogger is the logger of the API server's etcd client. It writes JSON to standard error
// and is not configurable, so init replaces it with one that writes to klog.
//
//go:linkname etcdClientLogger k8s.io/apiserver/pkg/storage/storagebackend/factory.etcd3ClientLogger
var etcdClientLogger *zap.Logger

func init() {
	if etcdClientLogger != nil { // nil if a Kubernetes upgrade renamed the linked variable
		encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
		etcdClientLogger = zap.New(zapcore.NewCore(encoder, zapcore.AddSync(klogWriter{}), zap.WarnLevel)).Named("etcd-client")
	}
}

type klogWriter struct{}

func (klogWriter) Write(line []byte) (int, error) {
	klog.Background().Info(strings.TrimSpace(string(line)))
	return len(line), nil
}
