package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/webhook"
)

func newAdmissionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "admission",
		Short: "Run the admission controller",
		Long: `Run the admission controller. It sends pods to the scheduler, records who
created them and refuses invalid configuration. It makes its own certificates
and registers its own webhooks. NAMESPACE names the install namespace.

SIGUSR1 renews any CA that is within 90 days of expiry.`,
		Example: `  NAMESPACE=yunikorn narwhal admission

  # Serve a certificate from cert-manager
  NAMESPACE=yunikorn narwhal admission --cert-dir /run/secrets/tls`,
	}
	var o webhook.Options
	address := cmd.Flags().String("listen", ":9089", "address for the webhooks, /health and /metrics, over HTTPS")
	cmd.Flags().StringVar(&o.CertDir, "cert-dir", "",
		"folder with tls.crt, tls.key and ca.crt to serve, reloaded on change (default: own CAs)")
	cmd.Flags().DurationVar(&o.ShutdownDelay, "shutdown-delay", 0,
		"how long to go on serving after SIGTERM, while the Service drops this replica")
	return configureServerCommand(cmd, func(s serverOptions) (err error) {
		renewalSignal := make(chan os.Signal, 1)
		signal.Notify(renewalSignal, syscall.SIGUSR1)
		o.RESTConfig, o.Namespace, o.LogRegistry, o.RenewalCheckSignal = s.restConfig, s.namespace, s.logRegistry, renewalSignal
		if o.Listener, err = listenTCP("listen", *address); err != nil {
			return err
		}
		return webhook.Run(cmd.Context(), o)
	})
}
