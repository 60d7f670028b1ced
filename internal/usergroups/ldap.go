package usergroups

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/go-ldap/ldap/v3"
)

const (
	memberOfAttribute = "memberOf"
	userPlaceholder   = "%s"
)

// ldapClient contains the connection and search settings for one LDAP server.
type ldapClient struct {
	address                string
	tlsConfig              *tls.Config // nil for plain LDAP
	usesStartTLS           bool        // connect without TLS, then upgrade with StartTLS
	bindUser, bindPassword string
	baseDN, searchFilter   string
	groupAttribute         string
	returnAttributes       []string
}

// lookupGroups returns user, followed by the groups of the entries that match the filter. It opens
// a new connection for each call, because results are cached for minutes.
func (client *ldapClient) lookupGroups(ctx context.Context, user string) ([]string, error) {
	socket, err := client.dialServer(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the LDAP server %s (check Host, Port and SSL): %w", client.address, err)
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	conn := ldap.NewConn(socket, client.tlsConfig != nil && !client.usesStartTLS)
	conn.Start()
	defer func() { _ = conn.Close() }()

	if client.usesStartTLS {
		if err := conn.StartTLS(client.tlsConfig); err != nil {
			return nil, fmt.Errorf(
				"cannot start TLS with the LDAP server %s (trust its certificate, set SSL to true for LDAPS, "+
					"or to false to send the password in clear): %w",
				client.address, err,
			)
		}
	}
	if err := conn.Bind(client.bindUser, client.bindPassword); err != nil {
		return nil, fmt.Errorf("cannot sign in to the LDAP server %s (check BindUser, BindPassword and SSL): %w", client.address, err)
	}
	searchResult, err := conn.Search(&ldap.SearchRequest{
		BaseDN:     client.baseDN,
		Scope:      ldap.ScopeWholeSubtree,
		Filter:     buildUserFilter(client.searchFilter, user),
		Attributes: appendUniqueName(appendUniqueName(slices.Clone(client.returnAttributes), memberOfAttribute), client.groupAttribute),
	})
	if err != nil {
		return nil, fmt.Errorf("cannot search the LDAP server %s (check BaseDN and Filter): %w", client.address, err)
	}
	names := []string{user}
	for _, entry := range searchResult.Entries {
		distinguishedNames := slices.Concat(
			entry.GetEqualFoldAttributeValues(memberOfAttribute),
			entry.GetEqualFoldAttributeValues(client.groupAttribute),
		)
		for _, dn := range distinguishedNames {
			if name, ok := parseLeadingCN(dn); ok {
				names = appendUniqueName(names, name)
			}
		}
	}
	return names, nil
}

func (client *ldapClient) dialServer(ctx context.Context) (net.Conn, error) {
	if client.tlsConfig != nil && !client.usesStartTLS {
		return (&tls.Dialer{Config: client.tlsConfig}).DialContext(ctx, "tcp", client.address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", client.address)
}

func buildUserFilter(filter, user string) string {
	return strings.ReplaceAll(filter, userPlaceholder, ldap.EscapeFilter(user))
}

// parseLeadingCN returns the CN attribute of the first RDN of the distinguished name in text.
func parseLeadingCN(text string) (string, bool) {
	dn, err := ldap.ParseDN(text)
	if err != nil || len(dn.RDNs) == 0 {
		return "", false
	}
	for _, part := range dn.RDNs[0].Attributes {
		if strings.EqualFold(part.Type, "cn") {
			return part.Value, true
		}
	}
	return "", false
}
