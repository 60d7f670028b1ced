// Package scenarios runs the scenario files in testdata in virtual time. The real
// translator, constraints and engine run against a fake API server on one
// goroutine, so a minute of scheduling takes milliseconds and every failure is
// reproducible. With -v, a test prints every action and decision with its time.
// That log must equal the file in testdata/transcripts, which -update rewrites.
// Start reading at TestScenarios.
//
// A scenario that has objects, crds, or an invalid or deleted queue file runs in
// real time instead, in a subprocess with the complete scheduler, an API server
// and controllers. With -live, every scenario does.
//
// A file has the keys config, nodes, namespace (its annotations) and steps.
// config is a queue file or, without partitions, the keys of a root queue that
// admits every user. A step performs its actions in the order written:
//
//	nodes         name, count, cpu, memory, resources, labels, spec
//	remove_nodes  names; their pods are deleted too
//	pods          name, count, app (null for none), queue, requests, priority, labels, annotations,
//	              owner, daemon (its node), namespace, linger (seconds to terminate), spec
//	finish, fail, delete, terminate, recreate
//	              {set: N} for its oldest bound pods, or {set: all}; terminate
//	              deletes with the pod's own grace period
//	budgets       {set: minAvailable}
//	patch, status {set: merge patch}
//	objects       to create, or merge into those that exist; $NS is the namespace,
//	              $UID(name) an earlier object's UID, $TIME(n) the time in n seconds,
//	              and the label scenario.test/set puts a controller's pods in a set
//	remove        "apiVersion Kind name": deletes that object
//	crds          "group/version Kind": stub CRDs that accept any fields
//	config        as above; null deletes the ConfigMap
//	restart, wait
//
// The step's expectations, under the key "want", must then be satisfied within
// "within" seconds (default 20) and stay satisfied for "hold" seconds (default 2).
// They map a set of pods, "placeholders", or a union "a+b" to a podExpectation,
// "apiVersion Kind name" to fields of that object's status, or "apiVersion Kind"
// to a count. The optional top-level key "differs" describes how Apache YuniKorn
// behaves differently.
//
// The runner simulates the kubelet. It starts bound pods, and fails a pod after its
// activeDeadlineSeconds plus its "linger" seconds.
package scenarios
