package scheduler

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	heartbeatInterval = 3 * time.Second
	heartbeatTimeout  = 10 * time.Second
)

// heartbeat records when the API server last responded. It polls, because a watch on an idle
// cluster cannot be distinguished from a broken one.
type heartbeat struct {
	namespaces       corev1client.NamespaceInterface
	lastResponseTime atomic.Pointer[time.Time]
}

func (h *heartbeat) run(ctx context.Context, namespace string) {
	h.lastResponseTime.Store(new(time.Now()))
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
		defer cancel()
		_, err := h.namespaces.Get(ctx, namespace, metav1.GetOptions{})
		hasResponded := err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
		if hasResponded {
			h.lastResponseTime.Store(new(time.Now()))
		}
	}, heartbeatInterval)
}

// disconnectedSince returns the time of the last response if it is older than heartbeatTimeout,
// and the zero time otherwise.
func (h *heartbeat) disconnectedSince() (since time.Time) {
	if last := h.lastResponseTime.Load(); last != nil && time.Since(*last) > heartbeatTimeout {
		since = *last
	}
	return since
}
