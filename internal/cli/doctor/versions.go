package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/version"
)

const versionMismatchFix = "upgrade both with one helm upgrade, and let the rollouts finish"

func (c *checker) checkVersions(ctx context.Context) {
	rec := c.newRecorder("version", c.formatObjectName("Service", wellknown.SchedulerService))
	schedulerVersion, err := c.fetchSchedulerVersion(ctx)
	installedVersion := cmp.Or(schedulerVersion, c.admissionVersion)
	switch {
	case err != nil:
		rec.reportSkipped("the scheduler's version is unknown: %v", err)
	case c.admissionVersion != "" && c.admissionVersion != schedulerVersion:
		rec.reportFailure(versionMismatchFix,
			"the scheduler runs %s, but the admission controller runs %s", schedulerVersion, c.admissionVersion)
	default:
		rec.reportOK("the scheduler runs %s", schedulerVersion)
	}
	rec = c.newRecorder("version", c.formatObjectName("Service", c.serviceName()))
	switch {
	case c.admissionVersion != "":
		rec.reportOK("the admission controller runs %s", c.admissionVersion)
	case c.hasWebhookResponded:
		rec.reportWarning(versionMismatchFix, "the admission controller reports no version, so it is not Narwhal")
	case c.hasAdmissionController():
		rec.reportSkipped("the admission controller's version is unknown, since it answered no dry run")
	}
	if clientVersion := version.String(); installedVersion != "" && installedVersion != clientVersion {
		c.newRecorder("version", "narwhal doctor").reportWarning("use the binary of that version",
			"this is %s and the install runs %s, so its rules may differ", clientVersion, installedVersion)
	}
	if c.hasAdmissionController() {
		c.checkImages()
	}
}

func (c *checker) fetchSchedulerVersion(ctx context.Context) (string, error) {
	body, err := c.queryScheduler(ctx, "/ws/v1/clusters")
	if err != nil {
		return "", err
	}
	var clusters []struct {
		Builds []struct {
			Version string `json:"buildVersion"`
		} `json:"rmBuildInformation"`
	}
	err = json.Unmarshal(body, &clusters)
	if err != nil || len(clusters) == 0 || len(clusters[0].Builds) == 0 || clusters[0].Builds[0].Version == "" {
		return "", errors.New("/ws/v1/clusters does not give it")
	}
	return clusters[0].Builds[0].Version, nil
}

func (c *checker) checkImages() {
	rec := c.newRecorder("image", c.formatObjectName("Deployment", wellknown.AdmissionDeployment))
	if c.schedulerDeployment.object == nil || c.admissionDeployment.object == nil {
		rec.reportSkipped("it cannot be compared with Deployment %s: %v", wellknown.SchedulerDeployment,
			cmp.Or(c.schedulerDeployment.err, c.admissionDeployment.err, errors.New("one of them is missing")))
		return
	}
	schedulerImage, admissionImage := findMainContainer(c.schedulerDeployment.object).Image, findMainContainer(c.admissionDeployment.object).Image
	if schedulerImage != admissionImage {
		rec.reportFailure(versionMismatchFix,
			"version mismatch: it runs %s, but Deployment %s runs %s", admissionImage, wellknown.SchedulerDeployment, schedulerImage)
		return
	}
	rec.reportOK("both Deployments run %s", admissionImage)
}

// findMainContainer returns the container whose name starts with the Deployment's name, as in the
// chart, so that sidecars are skipped. It falls back to the first container.
func findMainContainer(deployment *appsv1.Deployment) corev1.Container {
	containers := deployment.Spec.Template.Spec.Containers
	isMain := func(c corev1.Container) bool { return strings.HasPrefix(c.Name, deployment.Name) }
	return containers[max(0, slices.IndexFunc(containers, isMain))]
}
