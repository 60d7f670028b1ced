package sandbox

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/narwhal-scheduler/narwhal/examples"
	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/kubelet"
)

// readManifests parses all paths, or the demo manifest if paths is empty. Run calls it first, so
// that an invalid manifest is reported before the cluster starts.
func readManifests(paths []string, stdin io.Reader) ([]manifest.Object, error) {
	if len(paths) == 0 {
		return manifest.ReadObjects("examples/two-teams.yaml", strings.NewReader(examples.TwoTeamsManifest))
	}
	var all []manifest.Object
	for _, path := range paths {
		objects, err := readPath(path, stdin)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

func readPath(path string, stdin io.Reader) ([]manifest.Object, error) {
	if path == "-" {
		return manifest.ReadObjects("standard input", stdin)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return readDirectory(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return manifest.ReadObjects(path, file)
}

func readDirectory(path string) ([]manifest.Object, error) {
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		if slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no .yaml, .yml or .json file", path)
	}
	return readManifests(files, nil)
}

func isNode(object manifest.Object) bool {
	return object.GroupVersionKind() == corev1.SchemeGroupVersion.WithKind("Node")
}

// setNodeDefaults sets the kubelet's defaults on a Node before it is applied, so that the
// scheduler never evaluates pods against an incomplete node. A malformed object is left unchanged,
// for the API server to reject.
func setNodeDefaults(object manifest.Object) {
	var node corev1.Node
	converter := runtime.DefaultUnstructuredConverter
	if converter.FromUnstructuredWithValidation(object.Object, &node, true) != nil {
		return
	}
	kubelet.SetNodeDefaults(&node)
	if completed, err := converter.ToUnstructured(&node); err == nil {
		object.Object = completed
	}
}

// checkKubeconfigPath returns an error if path exists and is neither an empty file nor a sandbox's
// kubeconfig. The sandbox overwrites the file and removes it on exit, which would destroy a user's
// own kubeconfig.
func checkKubeconfigPath(path string) error {
	info, err := os.Lstat(path)
	if path == "" || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("--kubeconfig: %w", err)
	}
	if info.Mode().IsRegular() {
		old, err := clientcmd.LoadFromFile(path)
		isSandboxKubeconfig := err == nil && len(old.Clusters) == 1 && old.Clusters[controlplane.KubeconfigContext] != nil
		if info.Size() == 0 || isSandboxKubeconfig {
			return nil
		}
	}
	return fmt.Errorf("--kubeconfig: %s exists and is not a sandbox's kubeconfig; name a new file", path)
}
