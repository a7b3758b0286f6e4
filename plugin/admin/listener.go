package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

const (
	maxConnections, maxRequestBytes = 16, 4096
	// readTimeout also frees the place of an idle connection.
	readTimeout = 5 * time.Second
	// workTimeout is longer than seqforward or forward takes to give up.
	workTimeout = 8 * time.Second
	listenRetry = time.Second
)

// listener serves one address, for whichever Corefile is running.
type listener struct{ address netip.AddrPort }

// run keeps trying if the port is taken. That must not cost a cluster its DNS, and with hostNetwork the last pod may just be leaving.
func (l listener) run(ctx context.Context) {
	server := &http.Server{Handler: l.routes(), ReadTimeout: readTimeout, WriteTimeout: workTimeout + readTimeout, MaxHeaderBytes: maxRequestBytes}
	context.AfterFunc(ctx, func() { server.Close() })
	for warned := false; ; warned = true {
		socket, err := net.Listen("tcp", l.address.String())
		if err == nil {
			err = server.Serve(netutil.LimitListener(socket, maxConnections))
		}
		if !warned && ctx.Err() == nil {
			log.Warningf("Cannot serve kubectl fleetdns, will keep trying: %v", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(listenRetry):
		}
	}
}

func (l listener) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+api.StatusPath, func(w http.ResponseWriter, _ *http.Request) { respond(w, l.instance().status()) })
	mux.HandleFunc("GET "+api.TopPath, func(w http.ResponseWriter, _ *http.Request) { respond(w, topOf(oncall.LastMinute())) })
	mux.HandleFunc("POST "+api.ExplainPath, posted(l, (*instance).explain))
	mux.HandleFunc("POST "+api.FlushPath, posted(l, (*instance).flush))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := checkNotForged(r); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// instance returns the newest that serves. During a reload that is the old one, until the new one can no longer fail.
func (l listener) instance() *instance {
	if serving, found := instances.FindFunc(l.address, func(in *instance) bool { return in.server() != nil }); found {
		return serving
	}
	if starting, found := instances.Find(l.address); found {
		return starting
	}
	panic(http.ErrAbortHandler) // the listener is closing
}

// checkNotForged refuses what a web page can make a browser send to a forwarded port.
func checkNotForged(r *http.Request) error {
	host := (&url.URL{Host: r.Host}).Hostname()
	addr, _ := netip.ParseAddr(host)
	switch site := r.Header.Get("Sec-Fetch-Site"); {
	case host != "localhost" && !addr.IsLoopback():
		// A page whose own name has come to resolve to loopback could read the response.
		return errors.New("the Host header must be localhost or a loopback address")
	case r.Header.Get("Origin") != "" || site != "" && site != "none":
		return errors.New("requests from web pages are refused")
	case r.Method == http.MethodPost && !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json"):
		// No form can send that type, whatever the browser's age.
		return errors.New("the Content-Type must be application/json")
	}
	return nil
}

func posted[Request, Response any](l listener, act func(*instance, context.Context, Request) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&request); err != nil {
			http.Error(w, fmt.Sprintf("the body must be JSON of at most %d bytes: %v", maxRequestBytes, err), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), workTimeout)
		defer cancel()
		response, err := act(l.instance(), ctx, request)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		respond(w, response)
	}
}

func respond[Response any](w http.ResponseWriter, response Response) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(response) // the client is gone
}
