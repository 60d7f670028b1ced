//go:build slow

package chart

import (
	"crypto/x509"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

const buildScript = repositoryRoot + "/image/build"

// useTemporaryImageStorage configures buildah with temporary storage, so that the test does not
// modify the user's images, and with chroot isolation, which requires no container runtime.
func useTemporaryImageStorage(t *testing.T) {
	requireProgram(t, "buildah")
	dir := t.TempDir()
	config := filepath.Join(dir, "storage.conf")
	content := "[storage]\ndriver = 'vfs'\ngraphroot = '" + dir + "/images'\n" +
		"rootless_storage_path = '" + dir + "/images'\nrunroot = '" + dir + "/run'\n"
	requireNoError(t, os.WriteFile(config, []byte(content), 0o600))
	t.Setenv("CONTAINERS_STORAGE_CONF", config)
	t.Setenv("BUILDAH_ISOLATION", "chroot")
	t.Cleanup(func() {
		runProgram(t, "buildah", "rm", "--all")
		runProgram(t, "buildah", "rmi", "--all", "--force")
	})
}

func TestDefaultImageBuildsAndRunsAsNonRoot(t *testing.T) {
	useTemporaryImageStorage(t)
	objects, err := renderChart(t, "")
	requireNoError(t, err)
	image := "localhost/" + queryJSONPath(t, objects, "$scheduler $container.image")
	runProgram(t, buildScript, "--arch", runtime.GOARCH, "--binaries", filepath.Dir(getBinaryPath(t)))

	var imageInfo struct {
		OCIv1 struct {
			Config struct {
				User       string
				Entrypoint []string
			}
			RootFS struct {
				Layers []string `json:"diff_ids"`
			}
		}
	}
	requireNoError(t, json.Unmarshal([]byte(runProgram(t, "buildah", "inspect", "--type=image", image)), &imageInfo))
	assertEqual(t, "the user", imageInfo.OCIv1.Config.User, "65532:65532")

	dir := t.TempDir()
	runProgram(t, "buildah", "push", "--disable-compression", image, "dir:"+dir)
	layer := filepath.Join(dir, strings.TrimPrefix(imageInfo.OCIv1.RootFS.Layers[0], "sha256:"))
	roots := runProgram(t, "tar", "-xOf", layer, "etc/ssl/certs/ca-certificates.crt")
	assertEqual(t, "has CA roots", x509.NewCertPool().AppendCertsFromPEM([]byte(roots)), true)

	container := strings.TrimSpace(runProgram(t, "buildah", "from", "--pull-never", image))
	version := runProgram(t,
		"buildah", slices.Concat([]string{"run", container, "--"}, imageInfo.OCIv1.Config.Entrypoint, []string{"version"})...)
	assertEqual(t, "the version", version, runProgram(t, getBinaryPath(t), "version"))
}

func TestRebuiltImageListsEachArchitectureOnce(t *testing.T) {
	useTemporaryImageStorage(t)
	dir := t.TempDir()
	requireNoError(t, os.WriteFile(filepath.Join(dir, "narwhal-amd64"), []byte("amd64"), 0o600))
	_, err := captureOutput(exec.Command(buildScript, "--binaries", dir))
	assertErrorContains(t, err, "narwhal-arm64 is missing")

	requireNoError(t, os.WriteFile(filepath.Join(dir, "narwhal-arm64"), []byte("arm64"), 0o600))
	for range 2 {
		runProgram(t, buildScript, "--binaries", dir, "--name", "localhost/both")
	}
	var list struct {
		Manifests []struct{ Platform struct{ Architecture string } }
	}
	requireNoError(t, json.Unmarshal([]byte(runProgram(t, "buildah", "manifest", "inspect", "localhost/both")), &list))
	var architectures []string
	for _, image := range list.Manifests {
		architectures = append(architectures, image.Platform.Architecture)
	}
	slices.Sort(architectures)
	assertEqual(t, "the architectures", architectures, []string{"amd64", "arm64"})
}
