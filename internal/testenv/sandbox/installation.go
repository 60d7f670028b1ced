package sandbox

import (
	"context"
	_ "embed" // for install.yaml
	"fmt"
	"io"
	"net"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
	"github.com/narwhal-scheduler/narwhal/internal/logging"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
	"github.com/narwhal-scheduler/narwhal/internal/webhook"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

const installNamespace = "yunikorn"

//go:embed install.yaml
var installManifest string

// installation is Narwhal in the sandbox cluster: the chart's objects, the scheduler and the
// admission controller.
type installation struct {
	settings           config.Settings // as of the last waitForConfig
	cluster            *controlplane.Cluster
	cancelWithCause    context.CancelCauseFunc
	scheduler, webhook *component
}

func newInstallation(c *controlplane.Cluster, log io.Writer, fail context.CancelCauseFunc) *installation {
	newAccountConfig := func(account string) *rest.Config {
		return c.UserConfig(serviceaccount.MakeUsername(installNamespace, account), user.SystemPrivilegedGroup)
	}
	port := func(service string, number int32) controlplane.ServicePort {
		return controlplane.ServicePort{Namespace: installNamespace, Name: service, Port: number}
	}
	return &installation{
		cluster:         c,
		cancelWithCause: fail,
		scheduler: &component{
			name:  "scheduler",
			role:  config.SchedulerRole,
			ports: []controlplane.ServicePort{port(wellknown.SchedulerService, 9080), port(wellknown.SchedulerService, 9889)},
			runServer: func(ctx context.Context, listeners []net.Listener, onConfig func(*config.Config)) error {
				return scheduler.Run(ctx, scheduler.Options{
					ClientConfig: newAccountConfig("yunikorn-admin"), Namespace: installNamespace, LogRegistry: logging.New(log),
					Listener: listeners[0], UIListener: listeners[1], OnConfigApplied: onConfig,
				})
			},
		},
		webhook: &component{
			name: "admission controller",
			role: config.AdmissionRole,
			ports: []controlplane.ServicePort{
				port(config.Load(nil, nil).Settings.Admission.ServiceName, registration.ServicePort),
			},
			runServer: func(ctx context.Context, listeners []net.Listener, onConfig func(*config.Config)) error {
				return webhook.Run(ctx, webhook.Options{
					RESTConfig:      newAccountConfig("yunikorn-admission-controller"),
					Namespace:       installNamespace,
					LogRegistry:     logging.New(log),
					Listener:        listeners[0],
					OnConfigLoad:    onConfig,
					DisablePolicies: true,
					KeyBits:         2048, // keys of the default size take seconds to generate
				})
			},
		},
	}
}

func (inst *installation) components() []*component {
	return []*component{inst.webhook, inst.scheduler}
}

func (inst *installation) restURL() string {
	return "http://" + inst.scheduler.listeners[0].Addr().String()
}
func (inst *installation) uiURL() string {
	return "http://" + inst.scheduler.listeners[1].Addr().String()
}

// installComponents applies install.yaml, starts both components and waits until the API server calls both
// webhooks.
func (inst *installation) installComponents(ctx context.Context) error {
	objects, err := manifest.ReadObjects("install.yaml", strings.NewReader(installManifest))
	if err != nil {
		return err
	}
	if err := inst.cluster.ApplyObjects(ctx, objects...); err != nil {
		return err
	}
	for _, c := range inst.components() {
		if err := c.start(ctx, inst.cluster, inst.cancelWithCause); err != nil {
			return err
		}
	}
	if err := inst.waitForConfig(ctx); err != nil {
		return err
	}
	return waitUntil(ctx, "the API server to call the webhooks", inst.areWebhooksActive)
}

// areWebhooksActive tests the mutating and validating webhooks with dry-run requests. Both fail
// open, so nothing else shows that the API server has loaded their configurations.
func (inst *installation) areWebhooksActive(ctx context.Context) bool {
	core, dryRun := inst.cluster.Client.CoreV1(), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	pod, err := core.Pods(metav1.NamespaceDefault).Create(ctx, &corev1.Pod{
		Name: "probe",
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "probe"}}},
	}, dryRun)
	if err != nil || pod.Spec.SchedulerName != wellknown.SchedulerName {
		return false
	}
	_, err = core.ConfigMaps(installNamespace).Create(ctx, &corev1.ConfigMap{
		Name: config.OverridesConfigMapName,
		Data: map[string]string{"queues.yaml": "["},
	}, dryRun)
	return err != nil && strings.Contains(err.Error(), "denied the request")
}

// waitForConfig waits until both components have applied the stored ConfigMaps and the webhook is
// registered. It restarts a component that cannot apply them by a hot reload.
func (inst *installation) waitForConfig(ctx context.Context) error {
	list, err := inst.cluster.Client.CoreV1().ConfigMaps(installNamespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	stored := map[string]*corev1.ConfigMap{}
	for i := range list.Items {
		stored[list.Items[i].Name] = &list.Items[i]
	}
	defaults, overrides := stored[config.DefaultsConfigMapName], stored[config.OverridesConfigMapName]
	expected := config.Load(defaults, overrides)
	inst.settings = expected.Settings
	if err := expected.Diagnostics.Err(); err != nil {
		return err
	}
	for _, c := range inst.components() {
		if c.needsRestart(defaults, overrides) {
			c.stop()
			if err := c.start(ctx, inst.cluster, inst.cancelWithCause); err != nil {
				return err
			}
		}
		if err := c.waitForConfig(ctx, expected); err != nil {
			return err
		}
	}
	return waitUntil(ctx, "the admission controller to register", func(ctx context.Context) bool {
		return inst.isWebhookRegistered(ctx, &expected.Settings.Admission)
	})
}

// isWebhookRegistered reports whether the admission controller is healthy and the mutating webhook
// is registered with the scope that settings specifies.
func (inst *installation) isWebhookRegistered(ctx context.Context, settings *config.AdmissionSettings) bool {
	hook, service := registration.MutatingHook, inst.webhook.ports[0]
	configuration, err := inst.cluster.MutatingWebhookLister.Get(hook.ConfigurationName)
	if err != nil || hook.FindWebhook(configuration) == nil {
		return false
	}
	scope := hook.ExtractScope(hook.FindWebhook(configuration))
	services := inst.cluster.Client.CoreV1().Services(service.Namespace)
	_, err = services.ProxyGet("https", service.Name, fmt.Sprint(service.Port), "/health", nil).DoRaw(ctx)
	desiredScope, _ := hook.ResolveScope(scope, registration.ParseAppliedSelectors(configuration), settings, installNamespace)
	return err == nil && scope.Equal(desiredScope)
}

func (inst *installation) stop() {
	for _, c := range inst.components() {
		c.stop()
	}
}
