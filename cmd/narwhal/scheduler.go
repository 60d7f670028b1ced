package main

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/server/auth"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/usergroups"
)

func newSchedulerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scheduler",
		Short: "Run the scheduler",
		Long: `Place the pods whose schedulerName is yunikorn, and serve the REST API.

Queues and settings come from the ConfigMaps yunikorn-defaults and
yunikorn-configs in $NAMESPACE. With DISABLE_RESERVATION=true, no node is
reserved for a pod that waits for room.

Without a token, only clients on this machine see queues, users, applications
and pods. Without TLS, a token must be for the audience narwhal.

Replicas elect a leader through the Lease narwhal-scheduler in $NAMESPACE. The
others forward the REST API to it, at its $POD_IP. Nothing is scheduled while a
YuniKorn scheduler runs in $NAMESPACE.`,
		Example: `  # Schedule for the cluster of the current kubeconfig
  NAMESPACE=yunikorn narwhal scheduler

  # Keep the REST API and the web UI to this machine
  narwhal scheduler --listen 127.0.0.1:9080 --ui-listen 127.0.0.1:9889`,
	}
	address := cmd.Flags().String("listen", ":9080", "address of the REST API and metrics")
	uiAddress := cmd.Flags().String("ui-listen", ":9889", "address of the web UI, which serves the REST API too")
	ldapDir := cmd.Flags().String("ldap-dir", usergroups.DefaultLDAPDir, "folder with the settings of the ldap group resolver")
	leaderElect := cmd.Flags().Bool("leader-elect", true,
		"write only while holding the Lease; turn off only if no second scheduler can ever run")
	certFile := cmd.Flags().String("tls-cert-file", "", "PEM certificate with which both ports serve HTTPS; reloaded when it changes")
	keyFile := cmd.Flags().String("tls-private-key-file", "", "PEM key of --tls-cert-file")
	cmd.MarkFlagsRequiredTogether("tls-cert-file", "tls-private-key-file")
	authenticate := cmd.Flags().Bool("authenticate", false, "require a Kubernetes token for metrics and totals too, and from local clients")
	openAPI := cmd.Flags().Bool("open-api", false, "show queues, users, applications and pods to callers without a token")
	cmd.MarkFlagsMutuallyExclusive("authenticate", "open-api")
	localAddress := cmd.Flags().String("local-listen", "",
		"a further, loopback address of the web UI and the REST API, whose clients need no token")
	return configureServerCommand(cmd, func(s serverOptions) (err error) {
		opts := scheduler.Options{
			ClientConfig:         s.restConfig,
			Namespace:            s.namespace,
			LogRegistry:          s.logRegistry,
			LDAPDir:              *ldapDir,
			DisableElection:      !*leaderElect,
			AllowUnauthenticated: *openAPI,
		}
		if text := os.Getenv("POD_IP"); text != "" {
			if opts.PodIP, err = netip.ParseAddr(text); err != nil {
				return fmt.Errorf("POD_IP is %q: set it to this process's IP address, or unset it", text)
			}
		}
		opts.RunsInPod = s.isInPod || opts.PodIP.IsValid()
		if text := os.Getenv("DISABLE_RESERVATION"); text != "" {
			if opts.DisableReservations, err = strconv.ParseBool(text); err != nil {
				return fmt.Errorf("DISABLE_RESERVATION is %q: set it to true or false", text)
			}
		}
		log := s.logRegistry.NewLogger("core.rest")
		if *certFile+*keyFile != "" {
			if opts.TLS, err = auth.NewTLSConfig(cmd.Context(), *certFile, *keyFile, log); err != nil {
				return err
			}
		} else if *authenticate {
			log.Warn("Without --tls-cert-file, --authenticate accepts only tokens for the audience narwhal, and they travel in the clear")
		}
		if *authenticate {
			if opts.AuthorizeRequest, err = auth.NewCheckedAuthorizer(cmd.Context(), s.restConfig, s.namespace, log); err != nil {
				return err
			}
		}
		if *localAddress != "" {
			if !httpserver.IsLocalHost(*localAddress) {
				return fmt.Errorf("--local-listen is %q: give a loopback address, such as 127.0.0.1:9890", *localAddress)
			}
			if opts.LocalListener, err = listenTCP("local-listen", *localAddress); err != nil {
				return err
			}
		}
		if opts.Listener, err = listenTCP("listen", *address); err != nil {
			return err
		}
		if opts.UIListener, err = listenTCP("ui-listen", *uiAddress); err != nil {
			return err
		}
		return scheduler.Run(cmd.Context(), opts)
	})
}
