// Package ui serves the static assets of the web UI. The assets contain no cluster data: the pages
// call the REST API from the browser, using relative URLs. The entry point is assets/main.js.
package ui

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"regexp"
)

//go:embed assets
var embeddedAssets embed.FS

// Handler returns a handler that serves the assets at the root path, with index.html at "/".
func Handler() http.Handler {
	// Neither call can fail, because the files are embedded.
	assets, _ := fs.Sub(embeddedAssets, "assets")
	indexHTML, _ := fs.ReadFile(assets, "index.html")
	inlineScript := regexp.MustCompile(`<script>(.*)</script>`).FindSubmatch(indexHTML)[1]
	// The Trusted Types directives make the browser reject any attempt to parse a string as
	// markup.
	policy := fmt.Sprintf("default-src 'none'; script-src 'self' 'sha256-%s'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
		computeDigest(inlineScript))

	fileServer, mux := http.FileServerFS(assets), http.NewServeMux()
	_ = fs.WalkDir(assets, ".", func(path string, _ fs.DirEntry, _ error) error {
		content, err := fs.ReadFile(assets, path)
		if err != nil {
			return nil //nolint:nilerr // path is a directory, and directory listings are not served
		}
		if path == "index.html" {
			path = "{$}"
		}
		// The ETag is weak because the compressed response has the same one.
		etag := `W/"` + computeDigest(content) + `"`
		mux.HandleFunc("GET /"+path, func(w http.ResponseWriter, r *http.Request) {
			header := w.Header()
			header.Set("Content-Security-Policy", policy)
			header.Set("X-Content-Type-Options", "nosniff")
			// Browsers revalidate on every load, so an upgrade never mixes old and new files.
			header.Set("Cache-Control", "no-cache")
			header.Set("ETag", etag)
			fileServer.ServeHTTP(w, r)
		})
		return nil
	})
	return mux
}

func computeDigest(content []byte) string {
	sum := sha256.Sum256(content)
	return base64.StdEncoding.EncodeToString(sum[:])
}
