package controlplane

import (
	"context"
	"io"
	"net/url"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// startEtcd starts an embedded etcd and returns its client URL once it is ready.
func (c *Cluster) startEtcd(ctx context.Context, log io.Writer) (string, error) {
	config := embed.NewConfig()
	config.Dir = filepath.Join(c.Dir, "etcd")
	config.UnsafeNoFsync = true
	config.EnableGRPCGateway = false
	// Use short ticks, because even a single member waits for an election tick before it becomes
	// leader.
	config.TickMs, config.ElectionMs = 10, 100
	urls := []url.URL{{Scheme: "http", Host: anyLoopbackPort}}
	config.ListenClientUrls, config.AdvertiseClientUrls = urls, urls
	config.ListenPeerUrls, config.AdvertisePeerUrls = nil, urls
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(zapcore.NewCore(encoder, zapcore.AddSync(log), zap.WarnLevel)))

	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return "", err
	}
	c.addStopFunc(etcd.Close)
	select {
	case <-etcd.Server.ReadyNotify():
		return "http://" + etcd.Clients[0].Addr().String(), nil
	case err := <-etcd.Err():
		return "", err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
