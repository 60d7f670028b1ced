// Package admission tests the admission controller and narwhal doctor through
// a real API server.
package admission
