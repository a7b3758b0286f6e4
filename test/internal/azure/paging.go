package azure

import (
	"encoding/base64"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
)

const maxTop = 1000

// page replies with the page of items that r asks for, in the order of their keys. The skip token is the last key
// given, as in Azure, so a change between two pages makes no other item go missing.
func page[T any](c *Cloud, r *call, items map[string]T, render func(T) object) reply {
	size := c.options.PageSize
	if r.Query.Has("$top") {
		top, err := strconv.Atoi(r.Query.Get("$top"))
		if err != nil || top < 1 || top > maxTop {
			return r.badQuery("$top")
		}
		size = min(size, top)
	}
	after, err := base64.StdEncoding.DecodeString(r.Query.Get("$skipToken"))
	if err != nil {
		return r.badQuery("$skipToken")
	}
	if r.Query.Has("$filter") && !r.filtered { // to ignore it would give a wrong answer
		return r.badQuery("$filter")
	}
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(items)), func(key string) bool { return key <= string(after) })

	body := object{}
	if len(keys) > size {
		keys = keys[:size]
		query := r.clone().Query
		query.Set("$skipToken", base64.StdEncoding.EncodeToString([]byte(keys[size-1])))
		body["nextLink"] = c.url(r.Path, query)
	}
	values := make([]object, len(keys))
	for i, key := range keys {
		values[i] = render(items[key])
	}
	body["value"] = values
	return jsonReply(http.StatusOK, body)
}

func (r *call) badQuery(parameter string) reply {
	p := badRequest("The value '%s' of %s is not supported.", r.Query.Get(parameter), parameter)
	p.shape = r.route.api.errorShape(p.status)
	return p.reply()
}

func (c *Cloud) url(path string, query url.Values) string {
	return c.ARMURL + (&url.URL{Path: path, RawQuery: query.Encode()}).RequestURI()
}
