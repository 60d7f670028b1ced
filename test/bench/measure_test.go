//go:build bench

package bench

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/external"
)

const (
	arrivalInterval      = 10 * time.Millisecond
	latencyProbePodCount = 15
	churnInterval        = 200 * time.Millisecond
	churnPodCount        = 1000
)

// benchRun is one run of one scheduler on one workload.
type benchRun struct {
	*testing.T
	cluster    *external.Cluster
	kubeconfig string
	podClient  corev1client.PodInterface

	mu            sync.Mutex
	bindTimeByPod map[string]time.Time
}

func measureScheduler(t *testing.T, w workload, scheduler string) (m measurements) {
	r := &benchRun{T: t, cluster: external.Start(t, *kubernetesVersion), bindTimeByPod: map[string]time.Time{}}
	r.kubeconfig = r.cluster.WriteKubeconfig()
	client := kubernetes.NewForConfigOrDie(clientconfig.NewComponentConfig(r.cluster.Config(), "bench"))
	r.podClient = client.CoreV1().Pods(metav1.NamespaceDefault)
	r.populateCluster(client, w)
	measuredPods := newPods("pod", *podCount, w.customizePod)
	if w.createObjects != nil {
		w.createObjects(r, measuredPods)
	}
	if !w.createsPodsIncrementally {
		r.createPods(measuredPods)
	} else if scheduler == "narwhal" {
		r.startWebhook()
	}
	r.watchBinds(client)

	writes, started := r.countWrites(), time.Now()
	process := r.startScheduler(scheduler, measuredPods)
	if w.createsPodsIncrementally {
		r.measureLatency(newPods("first", 1, nil), 0)
		m.latencyMillis = r.measureLatency(measuredPods, arrivalInterval)
		writes += float64(len(measuredPods))
	}
	stopChurn := r.startPodChurn(w.churnPodPrefix)
	first, last := r.waitForBinds(measuredPods)
	stopChurn()
	m.podsPerSecond = float64(len(measuredPods)) / last.Sub(first).Seconds()
	if process == nil {
		return m
	}
	// Events are written after the binds, so poll until the write count stops changing.
	for before := -1.0; before != m.writesPerPod; time.Sleep(time.Second) {
		before, m.writesPerPod = m.writesPerPod, (r.countWrites()-writes)/float64(len(measuredPods))
	}
	cpu, peak := r.readProcessUsage(process)
	m.cpuMillisPerPod, m.peakMiB = 1000*cpu/float64(len(measuredPods)), peak
	if !w.createsPodsIncrementally {
		m.firstBindSeconds = first.Sub(started).Seconds()
	}
	if w.measuresIdleCPU {
		time.Sleep(*idleDuration)
		cpuAfterIdle, _ := r.readProcessUsage(process)
		m.idleCPUPercent = 100 * (cpuAfterIdle - cpu) / idleDuration.Seconds()
		m.latencyMillis = r.measureLatency(newPods("lone", latencyProbePodCount, nil), 130*time.Millisecond)
	}
	return m
}

func (r *benchRun) populateCluster(client kubernetes.Interface, w workload) {
	settings := map[string]string{"queues.yaml": w.queueFile}
	if *schedulerQPS > 0 {
		settings["kubernetes.qps"], settings["kubernetes.burst"] = fmt.Sprint(*schedulerQPS), fmt.Sprint(*schedulerQPS)
	}
	ctx, createOptions := r.Context(), metav1.CreateOptions{}
	_, err := client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{
		Name: installNamespace,
	}, createOptions)
	r.requireNoError(err)
	_, err = client.CoreV1().ConfigMaps(installNamespace).Create(ctx, &corev1.ConfigMap{
		Name: config.OverridesConfigMapName, Data: settings,
	}, createOptions)
	r.requireNoError(err)
	_, err = client.SchedulingV1().PriorityClasses().Create(ctx, &schedulingv1.PriorityClass{
		Name: highPriorityClass, Value: 1000,
	}, createOptions)
	r.requireNoError(err)

	nodes := *nodeCount * max(w.nodeCountMultiplier, 1)
	r.requireNoError(runInParallel(nodes, func(i int) error {
		_, err := client.CoreV1().Nodes().Create(ctx, newNode(i), createOptions)
		return err
	}))
	if w.newInitialPods != nil {
		initialPods := w.newInitialPods(nodes)
		r.createPods(initialPods)
		if w.hasSucceededInitialPods {
			r.requireNoError(runInParallel(len(initialPods), func(i int) error {
				initialPods[i].Status.Phase = corev1.PodSucceeded
				_, err := r.podClient.UpdateStatus(ctx, initialPods[i], metav1.UpdateOptions{})
				return err
			}))
		}
		time.Sleep(time.Second) // creationTimestamp has a resolution of one second
	}
}

func (r *benchRun) createPods(podList []*corev1.Pod) {
	r.requireNoError(runInParallel(len(podList), func(i int) error { return r.createPod(podList[i]) }))
}

func (r *benchRun) createPod(p *corev1.Pod) error {
	_, err := r.podClient.Create(r.Context(), p, metav1.CreateOptions{})
	return err
}

// startPodChurn deletes one pod named prefix-N every churnInterval, until stop is called. It does
// nothing if prefix is "".
func (r *benchRun) startPodChurn(prefix string) (stop func()) {
	ctx, stop := context.WithCancel(r.Context())
	if prefix == "" {
		return stop
	}
	go func() {
		next := 0
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			// Delete fails only if all these pods are deleted or the run has ended.
			_ = r.podClient.Delete(ctx, fmt.Sprint(prefix, "-", next), *metav1.NewDeleteOptions(0))
			next++
		}, churnInterval)
	}()
	return stop
}

// watchBinds records the bind time of each pod in r.bindTimeByPod. It also simulates the kubelet and the
// controller of evicted pods, by deleting them immediately and creating replacements.
func (r *benchRun) watchBinds(client kubernetes.Interface) {
	evicted := make(chan *corev1.Pod, 1<<16)
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods",
			metav1.NamespaceDefault, fields.OneTermNotEqualSelector("spec.nodeName", "")),
		ObjectType: &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(p any) {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.bindTimeByPod[p.(*corev1.Pod).Name] = time.Now()
			},
			UpdateFunc: func(oldObject, newObject any) {
				if p := newObject.(*corev1.Pod); p.DeletionTimestamp != nil && oldObject.(*corev1.Pod).DeletionTimestamp == nil {
					evicted <- p
				}
			},
		},
	})
	go informer.RunWithContext(r.Context())
	for range 8 {
		go func() {
			for {
				select {
				case <-r.Context().Done():
					return
				case p := <-evicted:
					replacement := &corev1.Pod{Name: p.Name + "-again", Labels: p.Labels, Spec: p.Spec}
					replacement.Spec.NodeName = ""
					// The errors are ignored, because a failure makes the run time out.
					_, _ = r.podClient.Delete(r.Context(), p.Name, *metav1.NewDeleteOptions(0)), r.createPod(replacement)
				}
			}
		}()
	}
	r.waitUntil("the watch", informer.HasSynced)
}

func (r *benchRun) waitForBinds(podList []*corev1.Pod) (first, last time.Time) {
	r.waitUntil(fmt.Sprint(len(podList), " binds"), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		for ; len(podList) > 0; podList = podList[1:] {
			at, bound := r.bindTimeByPod[podList[0].Name]
			if !bound {
				return false
			}
			if first.IsZero() || at.Before(first) {
				first = at
			}
			if at.After(last) {
				last = at
			}
		}
		return true
	})
	return first, last
}

// measureLatency creates one pod of podList every interval, and returns the median time from the
// create request to the bind, in milliseconds.
func (r *benchRun) measureLatency(podList []*corev1.Pod, interval time.Duration) float64 {
	var group errgroup.Group
	created, start := make([]time.Time, len(podList)), time.Now()
	for i, p := range podList {
		time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
		created[i] = time.Now()
		group.Go(func() error { return r.createPod(p) })
	}
	r.requireNoError(group.Wait())
	r.waitForBinds(podList)
	r.mu.Lock()
	defer r.mu.Unlock()
	latencies := make([]float64, len(podList))
	for i, p := range podList {
		latencies[i] = r.bindTimeByPod[p.Name].Sub(created[i]).Seconds() * 1000
	}
	return computeMedian(latencies)
}

var writeMetricPattern = regexp.MustCompile(
	`^apiserver_request_total\{.*dry_run="".*resource="(pods|events)".*verb="(POST|PUT|PATCH|APPLY|DELETE)"`)

func (r *benchRun) countWrites() (sum float64) {
	text, err := r.cluster.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(r.Context())
	r.requireNoError(err)
	for line := range strings.SplitSeq(string(text), "\n") {
		if writeMetricPattern.MatchString(line) {
			count, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
			r.requireNoError(err)
			sum += count
		}
	}
	return sum
}

func (r *benchRun) waitUntil(description string, done func() bool) {
	r.Helper()
	condition := func(context.Context) (bool, error) { return done(), nil }
	if err := wait.PollUntilContextTimeout(r.Context(), 50*time.Millisecond, *runTimeout, true, condition); err != nil {
		r.Fatalf("timed out waiting for %s after %s", description, *runTimeout)
	}
}

func (r *benchRun) requireNoError(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func runInParallel(count int, task func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(32)
	for i := range count {
		group.Go(func() error { return task(i) })
	}
	return group.Wait()
}
