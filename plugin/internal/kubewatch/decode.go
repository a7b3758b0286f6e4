package kubewatch

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	apimeta "k8s.io/apimachinery/pkg/api/meta"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
)

// An API server ignores the page size for a list from its cache, and client-go decodes a response
// whole, which for a large cluster takes more memory than the server has. So the objects of a list
// in protobuf are cut out here, and decoded one at a time as they arrive.

// protobufMagic starts a response, and is followed by a runtime.Unknown that wraps the list.
const protobufMagic = "k8s\x00"

// These are the numbers of fields in runtime.Unknown, and in the list of any built-in kind.
const (
	unknownRawField   = 2
	listMetadataField = 1
	listItemsField    = 2
)

// protobufObject is an object of a built-in kind.
type protobufObject interface {
	runtime.Object
	Unmarshal([]byte) error
}

type visitor func(runtime.Object) error

var errNoList = errors.New("the response holds no list")

// decodeList visits the objects of one response. It fails unless the response is whole.
func decodeList(response io.Reader, resource *Resource, visit visitor) (page meta.ListMeta, err error) {
	body := bufio.NewReader(response)
	magic, _ := body.Peek(len(protobufMagic)) // an error shows in what is read next
	if item, isBuiltIn := resource.Item.(protobufObject); isBuiltIn && string(magic) == protobufMagic {
		_, _ = body.Discard(len(magic)) // it is in the buffer
		page, err = decodeProtobufList(body, item, visit)
	} else {
		page, err = decodeJSONList(body, resource.List.DeepCopyObject(), visit)
	}
	if err == nil && page.ResourceVersion == "" {
		// Taken for an empty list, it would remove every record.
		return page, errNoList
	}
	return page, err
}

// decodeJSONList is for custom resources, which are few.
func decodeJSONList(body io.Reader, list runtime.Object, visit visitor) (meta.ListMeta, error) {
	text, err := io.ReadAll(body)
	if err != nil {
		return meta.ListMeta{}, err
	}
	if err := json.Unmarshal(text, list); err != nil {
		return meta.ListMeta{}, err
	}
	page, err := apimeta.ListAccessor(list)
	if err != nil {
		return meta.ListMeta{}, err
	}
	return meta.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()}, apimeta.EachListItem(list, visit)
}

func decodeProtobufList(body *bufio.Reader, example protobufObject, visit visitor) (page meta.ListMeta, err error) {
	var buffer bytes.Buffer
	decodeListField := func(number uint64, value io.Reader) error {
		buffer.Reset()
		if _, err := buffer.ReadFrom(value); err != nil {
			return err
		}
		switch number {
		case listMetadataField:
			return page.Unmarshal(buffer.Bytes())
		case listItemsField:
			item := example.DeepCopyObject().(protobufObject)
			if err := item.Unmarshal(buffer.Bytes()); err != nil {
				return err
			}
			return visit(item)
		}
		return nil
	}
	err = eachField(body, func(number uint64, value io.Reader) error {
		if number != unknownRawField {
			return nil
		}
		return eachField(bufio.NewReader(value), decodeListField)
	})
	return page, err
}

// eachField visits the fields of a protobuf message in which each has a length, as strings and messages do.
func eachField(message *bufio.Reader, visit func(number uint64, value io.Reader) error) error {
	const typeBits, typeMask, lengthDelimited = 3, 0b111, 2
	for {
		tag, err := binary.ReadUvarint(message)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		length, err := binary.ReadUvarint(message)
		if err != nil {
			return err
		}
		if tag&typeMask != lengthDelimited || length > math.MaxInt64 {
			return fmt.Errorf("field %d of the response is not that of a list", tag>>typeBits)
		}

		value := &io.LimitedReader{R: message, N: int64(length)}
		if err := visit(tag>>typeBits, value); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, value, value.N); err != nil {
			return fmt.Errorf("the response is cut short: %w", err)
		}
	}
}
