package testbed

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// OverTLS is a Redis whose clients all have ClientOptions.TLS. As with most managed ones, TLS ends in front of the server.
// So a Proxy still sees each command, and the server needs no TLS of its own.
type OverTLS struct{ Redis }

// Client implements Redis.
func (r OverTLS) Client(o ClientOptions) redis.UniversalClient {
	o.TLS = true
	return r.Redis.Client(o)
}

const tlsName = "redis.test"

// certificate signs itself, and lasts as long as the process.
var certificate = sync.OnceValues(func() (tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{DNSNames: []string{tlsName}, NotAfter: time.Now().AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}, err
})

// throughTLS puts a terminator in front of what dial, if not nil, connects to. Either side's close is passed on.
func throughTLS(dial dialFunc) dialFunc {
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		cert, err := certificate()
		if err != nil {
			return nil, err
		}
		server, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		near, far, err := socketPair()
		if err != nil {
			server.Close()
			return nil, err
		}
		front := tls.Server(far, &tls.Config{Certificates: []tls.Certificate{cert}})
		go relay(front, server)
		go relay(server, front)

		roots := x509.NewCertPool()
		roots.AddCert(cert.Leaf)
		client := tls.Client(proxiedConn{near, server.RemoteAddr()}, &tls.Config{RootCAs: roots, ServerName: tlsName})
		if err := client.HandshakeContext(ctx); err != nil {
			client.Close()
			return nil, err
		}
		return client, nil
	}
}

func relay(to, from net.Conn) {
	_, _ = io.Copy(to, from) // it ends with either connection
	to.Close()
}
