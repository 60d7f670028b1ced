// Package kubelet simulates the kubelet of every node in a cluster, without running containers. A
// bound pod starts immediately. The command `sleep N` runs for N seconds, and any other command
// runs until the pod is deleted or reaches its activeDeadlineSeconds. Deletions, and in-place
// resizes that fit on the node, complete immediately. Start reading at Kubelet.handlePodUpdate.
package kubelet

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

const (
	retryPeriod         = 100 * time.Millisecond
	maxConcurrentWrites = 16
	sigtermExitCode     = 143
)

// Kubelet simulates all nodes. Like the real kubelet, it runs one goroutine for each bound pod.
type Kubelet struct {
	client         kubernetes.Interface
	nodeLister     corelisters.NodeLister
	podLister      corelisters.PodLister
	writeSemaphore chan struct{}
	workers        map[types.UID]*podWorker // accessed only by the pod informer's event handler
	wg             sync.WaitGroup
}

// podWorker controls the goroutines of one pod.
type podWorker struct {
	// activeCtx is cancelled when the pod's containers stop, for any reason.
	activeCtx                                   context.Context
	stopContainers, startDeletion, cancelWorker context.CancelFunc
	// deadlineSeconds and resizeGeneration are the last activeDeadlineSeconds and pod generation
	// for which enforceDeadline and resizePod were started.
	deadlineSeconds, resizeGeneration int64
}

// New returns a Kubelet that runs from when factory is started until ctx is cancelled.
func New(ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory) (*Kubelet, error) {
	nodes, pods := factory.Core().V1().Nodes(), factory.Core().V1().Pods()
	k := &Kubelet{
		client:         client,
		nodeLister:     nodes.Lister(),
		podLister:      pods.Lister(),
		writeSemaphore: make(chan struct{}, maxConcurrentWrites),
		workers:        map[types.UID]*podWorker{},
	}
	_, nodeErr := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(node any) { k.registerNode(ctx, node.(*corev1.Node).Name) },
	})
	_, podErr := pods.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(pod any) { k.handlePodUpdate(ctx, pod.(*corev1.Pod)) },
		UpdateFunc: func(_, pod any) { k.handlePodUpdate(ctx, pod.(*corev1.Pod)) },
		DeleteFunc: k.handlePodDelete,
	})
	return k, errors.Join(nodeErr, podErr)
}

// Wait blocks until all pod goroutines have exited. Call it after the context passed to New is
// cancelled and the informers have stopped.
func (k *Kubelet) Wait() { k.wg.Wait() }

func (k *Kubelet) registerNode(ctx context.Context, name string) {
	k.retryWrite(ctx, func() error {
		node, err := k.nodeLister.Get(name)
		if err != nil || isRegistered(node) {
			return err
		}
		node = node.DeepCopy()
		SetNodeDefaults(node)
		_, err = k.client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

func (k *Kubelet) handlePodUpdate(ctx context.Context, pod *corev1.Pod) {
	if pod.Spec.NodeName == "" {
		return
	}
	w, isTracked := k.workers[pod.UID]
	if !isTracked {
		workerCtx, cancelWorker := context.WithCancel(ctx)
		notDeletedCtx, startDeletion := context.WithCancel(workerCtx)
		activeCtx, stop := context.WithCancel(notDeletedCtx)
		w = &podWorker{activeCtx: activeCtx, stopContainers: stop, startDeletion: startDeletion, cancelWorker: cancelWorker}
		k.workers[pod.UID] = w
		k.wg.Go(func() {
			k.runPod(activeCtx, pod)
			stop()
			<-notDeletedCtx.Done()
			k.deletePod(workerCtx, pod)
		})
	}
	if pod.DeletionTimestamp != nil {
		w.startDeletion()
	}
	seconds := pod.Spec.ActiveDeadlineSeconds
	hasNewDeadline := seconds != nil && *seconds != w.deadlineSeconds
	if hasNewDeadline && pod.Status.StartTime != nil {
		w.deadlineSeconds = *seconds
		k.wg.Go(func() { k.enforceDeadline(w, pod) })
	}
	if pod.Generation != w.resizeGeneration && needsResize(pod) {
		w.resizeGeneration = pod.Generation
		k.wg.Go(func() { k.resizePod(w.activeCtx, pod) })
	}
}

// enforceDeadline fails pod once activeDeadlineSeconds have passed since status.startTime.
func (k *Kubelet) enforceDeadline(w *podWorker, pod *corev1.Pod) {
	deadline := pod.Status.StartTime.Add(time.Duration(*pod.Spec.ActiveDeadlineSeconds) * time.Second)
	if sleepWithContext(w.activeCtx, time.Until(deadline)) {
		k.updatePodStatus(w.activeCtx, pod, setPodDeadlineExceeded)
		w.stopContainers()
	}
}

func (k *Kubelet) handlePodDelete(object any) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	uid := object.(*corev1.Pod).UID
	if w, isTracked := k.workers[uid]; isTracked {
		w.cancelWorker()
		delete(k.workers, uid)
	}
}

// runPod updates the status of pod as its containers start, restart and exit. It returns when the
// pod has succeeded or ctx is cancelled.
func (k *Kubelet) runPod(ctx context.Context, pod *corev1.Pod) {
	initDuration, runDuration := computePodRunTimes(&pod.Spec)
	if !k.waitForNode(ctx, pod.Spec.NodeName) {
		return
	}
	if initDuration > 0 {
		k.updatePodStatus(ctx, pod, setStartTime)
	}
	if !sleepWithContext(ctx, initDuration) {
		return
	}
	for restartCount := int32(0); ; restartCount++ {
		k.updatePodStatus(ctx, pod, func(p *corev1.Pod) { setPodRunning(p, restartCount) })
		if pod.Spec.RestartPolicy != corev1.RestartPolicyAlways {
			break
		}
		// The minimum of one second replaces the restart backoff, so that `sleep 0` does not cause
		// a busy loop.
		if !sleepWithContext(ctx, max(runDuration, time.Second)) {
			return
		}
	}
	if sleepWithContext(ctx, runDuration) {
		k.updatePodStatus(ctx, pod, func(p *corev1.Pod) { setPodTerminated(p, 0) })
	}
}

func (k *Kubelet) waitForNode(ctx context.Context, name string) bool {
	return wait.PollUntilContextCancel(ctx, retryPeriod, true, func(context.Context) (bool, error) {
		_, err := k.nodeLister.Get(name)
		return err == nil, nil
	}) == nil
}

// deletePod sets a terminal phase before it deletes pod, because the Job controller waits for one.
func (k *Kubelet) deletePod(ctx context.Context, pod *corev1.Pod) {
	k.updatePodStatus(ctx, pod, func(p *corev1.Pod) { setPodTerminated(p, sigtermExitCode) })
	k.retryWrite(ctx, func() error {
		return k.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)),
			Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
		})
	})
}

// updatePodStatus applies change to the current version of pod and writes its status. It does
// nothing if the pod is in a terminal phase or was recreated with another UID.
func (k *Kubelet) updatePodStatus(ctx context.Context, pod *corev1.Pod, change func(*corev1.Pod)) {
	k.retryWrite(ctx, func() error {
		current, err := k.podLister.Pods(pod.Namespace).Get(pod.Name)
		if err != nil || current.UID != pod.UID || podutil.IsPodTerminal(current) {
			return err
		}
		current = current.DeepCopy()
		change(current)
		_, err = k.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, current, metav1.UpdateOptions{})
		return err
	})
}

// retryWrite retries call until it succeeds, fails with NotFound or Invalid, or ctx is cancelled.
func (k *Kubelet) retryWrite(ctx context.Context, call func() error) {
	for ctx.Err() == nil {
		k.writeSemaphore <- struct{}{}
		err := call()
		<-k.writeSemaphore
		switch {
		case err == nil, apierrors.IsNotFound(err):
			return
		case apierrors.IsInvalid(err):
			klog.FromContext(ctx).Error(err, "The simulated kubelet's write was refused")
			return
		}
		sleepWithContext(ctx, retryPeriod)
	}
}

// sleepWithContext waits for d and returns true, or returns false if ctx is cancelled first.
func sleepWithContext(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
