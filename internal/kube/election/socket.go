package election

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
)

// computeSocketID returns a globally unique ID for a listening socket, or "" if Linux's /proc is
// unavailable. No two live processes have the same ID, so a restarted container need not wait for
// its previous Lease to expire.
func computeSocketID(host string, address net.Addr) string {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	network, networkErr := os.Readlink("/proc/self/ns/net")
	if errors.Join(bootErr, networkErr) != nil {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendln(boot, host, network, address))
	return fmt.Sprintf("%x", sum[:16])
}
