// Package version reports the version of this Narwhal build.
package version

import "runtime/debug"

// release is set by the linker in release builds.
var release string

// String returns the release version if the linker set one, otherwise the module version that Go
// derived from version control, otherwise "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
