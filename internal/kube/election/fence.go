package election

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

var errFenced = errors.New("not sent, because this process does not hold the Lease")

// fence blocks a leader's API requests outside its write window. It reads the clock on each check,
// because after a process pause a timer may fire later than a write.
type fence struct{ window atomic.Pointer[writeWindow] }

// writeWindow allows writes until deadline. replaced is closed when a new window is stored.
type writeWindow struct {
	deadline       time.Time
	replacedSignal chan struct{}
}

func newFence() *fence {
	f := &fence{}
	f.window.Store(&writeWindow{replacedSignal: make(chan struct{})})
	return f
}

func (f *fence) allowWritesUntil(until time.Time) {
	close(f.window.Swap(&writeWindow{until, make(chan struct{})}).replacedSignal)
}

func (f *fence) close() { f.allowWritesUntil(time.Time{}) }

func (f *fence) isOpen() bool { return f.window.Load().isOpen() }

// isOpen checks both the monotonic and the wall clock, since the monotonic clock stops while the
// machine is suspended.
func (w *writeWindow) isOpen() bool {
	now := time.Now()
	return now.Before(w.deadline) && now.Round(0).Before(w.deadline)
}

func (f *fence) waitUntilOpen(ctx context.Context) error {
	for w := f.window.Load(); !w.isOpen(); w = f.window.Load() {
		select {
		case <-w.replacedSignal:
		case <-ctx.Done():
			return errors.Join(errFenced, ctx.Err())
		}
	}
	return nil
}

// wrapConfig returns a copy of config that checks the fence at two layers. New requests block in
// the transport, and requests that were already inside the transport when the process was paused
// fail at the socket.
func (f *fence) wrapConfig(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return fencedTransport{next, f} })
	dial := resolveDialer(config)
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return fencedConn{conn, f}, nil
	}
	return config
}

func resolveDialer(config *rest.Config) func(ctx context.Context, network, address string) (net.Conn, error) {
	if config.Dial != nil {
		return config.Dial
	}
	return (&net.Dialer{Timeout: requestTimeout}).DialContext
}

type fencedTransport struct {
	baseTransport http.RoundTripper
	fence         *fence
}

func (t fencedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.fence.waitUntilOpen(request.Context()); err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	return t.baseTransport.RoundTrip(request)
}

// WrappedRoundTripper gives client-go access to the underlying transport.
func (t fencedTransport) WrappedRoundTripper() http.RoundTripper { return t.baseTransport }

type fencedConn struct {
	net.Conn
	fence *fence
}

func (c fencedConn) Write(data []byte) (int, error) {
	if !c.fence.isOpen() {
		_ = c.Close() // a TLS connection is unusable after a failed write
		return 0, errFenced
	}
	return c.Conn.Write(data)
}
