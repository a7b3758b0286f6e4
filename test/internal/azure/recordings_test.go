package azure_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// exchange is a request to real Azure and its reply.
type exchange struct {
	method, url, body string
	header            http.Header
	status            int
	replyHeader       http.Header
	reply             string
}

func (e exchange) path() string {
	path, _, _ := strings.Cut(e.url, "?")
	return path
}

func (e exchange) isPoll() bool { return strings.Contains(strings.ToLower(e.path()), "operation") }

func canonical(header http.Header) http.Header {
	result := http.Header{}
	for name, values := range header {
		result[http.CanonicalHeaderKey(name)] = values
	}
	return result
}

func readRecording(path string) ([]exchange, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(path, ".json") {
		return readSession(data)
	}
	return readCassette(data)
}

// readCassette reads what go-vcr and Python's VCR write, which differ in a few keys.
func readCassette(data []byte) (exchanges []exchange, err error) {
	var cassette struct {
		Interactions []struct {
			Request struct {
				Method, URL, URI, Body string
				Headers                http.Header
			}
			Response struct {
				Code         int
				Status, Body any
				Headers      http.Header
			}
		}
	}
	err = yaml.Unmarshal(data, &cassette)
	for _, i := range cassette.Interactions {
		in, out := i.Request, i.Response
		if status, ok := out.Status.(map[string]any); ok {
			out.Code, out.Body = int(status["code"].(float64)), out.Body.(map[string]any)["string"]
		}
		url := strings.TrimPrefix(cmp.Or(in.URL, in.URI), "https://management.azure.com")
		exchanges = append(exchanges, exchange{in.Method, url, in.Body, canonical(in.Headers), out.Code, canonical(out.Headers), out.Body.(string)})
	}
	return exchanges, err
}

// readSession reads what the .NET test framework writes, and puts it back into the order of time.
func readSession(data []byte) (exchanges []exchange, err error) {
	var session struct {
		Entries []struct {
			RequestMethod, RequestURI, RequestBody, ResponseBody string
			RequestHeaders, ResponseHeaders                      http.Header
			StatusCode                                           int
		}
	}
	err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &session)
	written := map[string]int64{} // when each ETag was given by a write
	for _, e := range session.Entries {
		x := exchange{e.RequestMethod, e.RequestURI, e.RequestBody, canonical(e.RequestHeaders), e.StatusCode, canonical(e.ResponseHeaders), e.ResponseBody}
		if etag := x.replyHeader.Get("ETag"); x.method == http.MethodPut && etag != "" {
			written[etag] = x.second()
		}
		exchanges = append(exchanges, x)
	}
	// Times are in whole seconds. Within one, polls come first, then reads of what was written earlier, then writes.
	rank := func(e exchange) int {
		switch at, ok := written[e.replyHeader.Get("ETag")]; {
		case e.isPoll():
			return 0
		case e.method != http.MethodGet:
			return 2
		case ok && at < e.second():
			return 1
		default:
			return 3
		}
	}
	// One test began to delete its group while a request was in flight.
	cleanUp := func(e exchange) int {
		if strings.Contains(e.url, "/operationresults/") || e.method == http.MethodDelete && !strings.Contains(e.url, "/providers/") {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(exchanges, func(a, b exchange) int {
		return cmp.Or(cleanUp(a)-cleanUp(b), cmp.Compare(a.second(), b.second()), rank(a)-rank(b))
	})
	return exchanges, err
}

func (e exchange) second() int64 { return must(http.ParseTime(e.replyHeader.Get("Date"))).Unix() }
