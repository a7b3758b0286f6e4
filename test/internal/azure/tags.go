package azure

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"unicode/utf8"
)

const (
	maxTags     = 50
	maxDNSTags  = 15
	maxTagKey   = 512
	maxTagValue = 256
)

var (
	tagKey    = regexp.MustCompile(`^[^<>%&\\?/]+$`)
	dnsTagKey = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
)

func checkTags(tags map[string]string) *problem { return checkPairs(tags, maxTags, tagKey) }

// checkDNSTags applies the narrower rules for zones.
func checkDNSTags(tags map[string]string) *problem { return checkPairs(tags, maxDNSTags, dnsTagKey) }

// checkMetadata first drops the keys that hold a space, as Azure does without a word.
func checkMetadata(metadata map[string]string) *problem {
	maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.Contains(key, " ") })
	if p := checkDNSTags(metadata); p != nil {
		return badRequest("The metadata is invalid. %s", p.message)
	}
	return nil
}

func checkPairs(pairs map[string]string, most int, validKey *regexp.Regexp) *problem {
	if len(pairs) > most {
		return gatewayError(http.StatusBadRequest, "TooManyTags", "There are %d keys, and the limit is %d.", len(pairs), most)
	}
	seen := map[string]bool{}
	for key, value := range pairs {
		switch {
		case !validKey.MatchString(key) || utf8.RuneCountInString(key) > maxTagKey:
			return gatewayError(http.StatusBadRequest, "InvalidTagNameCharacters", "The key '%s' is not valid.", key)
		case utf8.RuneCountInString(value) > maxTagValue:
			return gatewayError(http.StatusBadRequest, "InvalidTagValueLength",
				"The value of '%s' is longer than %d characters.", key, maxTagValue)
		case seen[strings.ToLower(key)]:
			return gatewayError(http.StatusBadRequest, "DuplicateTagKey", "The key '%s' is given twice; case does not count.", key)
		}
		seen[strings.ToLower(key)] = true
	}
	return nil
}

// withTags adds tags to a resource, which has no such key if it was never given any.
func withTags(resource object, tags map[string]string) object {
	if tags != nil {
		resource["tags"] = tags
	}
	return resource
}

// orEmpty turns nil into a map that is {} in JSON.
func orEmpty(tags map[string]string) map[string]string {
	if tags == nil {
		return map[string]string{}
	}
	return tags
}

func (c *Cloud) getTags(r *call) reply {
	return jsonReply(http.StatusOK, object{
		"id":         r.group.id.String() + "/providers/Microsoft.Resources/tags/default",
		"name":       "default",
		"type":       "Microsoft.Resources/tags",
		"properties": object{"tags": orEmpty(r.group.tags)},
	})
}

func (c *Cloud) patchTags(r *call) reply {
	var body struct {
		Operation  string `json:"operation"`
		Properties struct {
			Tags map[string]string `json:"tags"`
		} `json:"properties"`
	}
	if p := r.decode(&body); p != nil {
		return p.reply()
	}
	tags, given := orEmpty(maps.Clone(r.group.tags)), body.Properties.Tags
	remove := func(key, value string) {
		maps.DeleteFunc(tags, func(k, v string) bool { return strings.EqualFold(k, key) && v == cmp.Or(value, v) })
	}
	switch body.Operation {
	case "Replace":
		tags = given
	case "Merge":
		for key := range given {
			remove(key, "")
		}
		maps.Copy(tags, given)
	case "Delete": // by name, or by name and value
		for key, value := range given {
			remove(key, value)
		}
	default:
		return gatewayError(http.StatusBadRequest, "InvalidRequestContent", "The operation '%s' is not valid.", body.Operation).reply()
	}
	if p := cmp.Or(c.applyPolicies(r, &tags), checkTags(tags)); p != nil {
		return p.reply()
	}
	r.group.tags = tags
	return c.getTags(r)
}
