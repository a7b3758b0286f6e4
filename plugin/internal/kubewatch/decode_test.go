package kubewatch

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

// encodedList returns a list of Services, and the response that an API server makes of it.
func encodedList(t testing.TB, count int) (*core.ServiceList, []byte) {
	list := &core.ServiceList{
		TypeMeta: meta.TypeMeta{APIVersion: "v1", Kind: "ServiceList"},
		ListMeta: meta.ListMeta{ResourceVersion: "7", Continue: "more"},
	}
	for i := range count {
		list.Items = append(list.Items, core.Service{
			ObjectMeta: meta.ObjectMeta{Name: fmt.Sprint("s", i), Labels: map[string]string{"padding": strings.Repeat("x", i%300)}},
			Spec:       core.ServiceSpec{ClusterIPs: []string{fmt.Sprint("10.0.0.", i%256)}},
		})
	}
	encoded, err := runtime.Encode(protobuf.NewSerializer(nil, nil), list)
	if err != nil {
		t.Fatal(err)
	}
	return list, encoded
}

func decodeAll(response []byte) (page meta.ListMeta, items []core.Service, err error) {
	page, err = decodeList(bytes.NewReader(response), &services, func(object runtime.Object) error {
		items = append(items, *object.(*core.Service))
		return nil
	})
	return page, items, err
}

func TestProtobufListIsDecodedAsItArrives(t *testing.T) {
	for _, count := range []int{0, 1, 2000} {
		list, encoded := encodedList(t, count)
		page, items, err := decodeAll(encoded)
		if err != nil || page != list.ListMeta || !reflect.DeepEqual(items, list.Items) {
			t.Errorf("of %d items got %d, with %v: %v", count, len(items), page, err)
		}
	}

	_, encoded := encodedList(t, 2000)
	response, mostRead := bytes.NewReader(encoded), 0
	unread := response.Len()
	_, err := decodeList(response, &services, func(runtime.Object) error {
		mostRead, unread = max(mostRead, unread-response.Len()), response.Len()
		return nil
	})
	if err != nil || mostRead > 16<<10 {
		t.Errorf("%d of %d bytes were read for one item: %v", mostRead, len(encoded), err)
	}
}

func TestPartOfAListIsNeverTakenForTheWhole(t *testing.T) {
	list, encoded := encodedList(t, 5)
	for length := range encoded {
		if _, items, err := decodeAll(encoded[:length]); err == nil && !reflect.DeepEqual(items, list.Items) {
			t.Errorf("the first %d of %d bytes were taken for a list of %d", length, len(encoded), len(items))
		}
	}
	for _, response := range []string{"", "{}", "null", "<html>", `{"kind": "Status", "status": "Failure"}`, `{"metadata": {"resourceVersion": "7"}, "items": [`} {
		if _, _, err := decodeAll([]byte(response)); err == nil {
			t.Errorf("%q was taken for a list", response)
		}
	}
}

func FuzzDecodeList(f *testing.F) {
	_, encoded := encodedList(f, 3)
	f.Add(encoded)
	f.Add([]byte(protobufMagic + "\x12\xff\xff\xff\xff\xff\xff\xff\xff\x7f\x12\xff\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, response []byte) {
		if page, _, err := decodeAll(response); err == nil && page.ResourceVersion == "" {
			t.Error("a list has no version")
		}
	})
}
