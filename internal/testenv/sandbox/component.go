package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
)

// component is the scheduler or the admission controller, running in this process.
type component struct {
	name  string
	role  config.Role
	ports []controlplane.ServicePort
	// runServer runs the server with one listener for each element of ports. It calls onConfig with
	// each configuration that it applies.
	runServer func(ctx context.Context, listeners []net.Listener, onConfig func(*config.Config)) error

	listeners    []net.Listener
	activeConfig atomic.Pointer[config.Config]
	cancel       context.CancelFunc
	stoppedCh    chan struct{}
}

// start routes c.ports to new listeners and runs the server in a goroutine. It calls fail if the
// server exits before its context is cancelled.
func (c *component) start(ctx context.Context, controlPlane *controlplane.Cluster, fail context.CancelCauseFunc) error {
	c.activeConfig.Store(nil)
	for _, port := range c.ports {
		listener, err := controlplane.ListenOnLoopback()
		if err != nil {
			return err
		}
		c.listeners = append(c.listeners, listener)
		if err := controlPlane.RouteService(ctx, port, listener.Addr()); err != nil {
			return err
		}
	}
	ctx, c.cancel = context.WithCancel(ctx)
	c.stoppedCh = make(chan struct{})
	go func() {
		defer close(c.stoppedCh)
		if err := c.runServer(ctx, c.listeners, c.activeConfig.Store); ctx.Err() == nil {
			fail(fmt.Errorf("the %s stopped: %w", c.name, cmp.Or(err, errors.New("no reason given"))))
		}
	}()
	return nil
}

func (c *component) stop() {
	if c.cancel != nil {
		c.cancel()
		<-c.stoppedCh
	}
	for _, listener := range c.listeners {
		_ = listener.Close()
	}
	c.listeners = nil
}

// needsRestart reports whether the ConfigMaps contain a change that a hot reload cannot apply.
func (c *component) needsRestart(defaults, overrides *corev1.ConfigMap) bool {
	old := c.activeConfig.Load()
	if old == nil {
		return false // the server has not loaded a configuration yet
	}
	next, restartKeys := old.Reload(defaults, overrides, c.role)
	if len(restartKeys) > 0 || !old.Settings.Service.IsHotRefreshEnabled {
		return true
	}
	return c.role == config.SchedulerRole && old.Queues.Partition.GroupResolver != next.Queues.Partition.GroupResolver
}

func (c *component) waitForConfig(ctx context.Context, expected *config.Config) error {
	return waitUntil(ctx, "the "+c.name+" to load its configuration", func(context.Context) bool {
		actual := c.activeConfig.Load()
		return actual != nil && actual.Equal(expected)
	})
}

func waitUntil(ctx context.Context, description string, done func(context.Context) bool) error {
	const timeout = 2 * time.Minute
	condition := func(ctx context.Context) (bool, error) { return done(ctx), nil }
	if err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, timeout, true, condition); err != nil {
		return fmt.Errorf("gave up waiting for %s (--log-dir keeps the logs): %w", description, err)
	}
	return nil
}
