package intent

import (
	"net/netip"
	"reflect"
	"testing"
)

func TestEqualSeesEveryField(t *testing.T) {
	checkEqual(t, Public.Equal)
	checkEqual(t, Private.Equal)
}

// checkEqual compares two values that differ in one field, for each field at any depth.
func checkEqual[T any](t *testing.T, equal func(T, T) bool) {
	for odd := 0; ; odd++ {
		var a, b T
		(&filler{odd: -1}).fill(reflect.ValueOf(&a).Elem(), "")
		f := filler{odd: odd}
		f.fill(reflect.ValueOf(&b).Elem(), "")
		if same := f.oddPath == ""; equal(a, b) != same {
			t.Errorf("%T%s: Equal gives %v", a, f.oddPath, !same)
		}
		if f.oddPath == "" {
			return
		}
	}
}

// filler gives each pointer, slice and map one element, and sets the odd one of all the leaves.
type filler struct {
	odd, leaves int
	oddPath     string
}

func (f *filler) fill(v reflect.Value, path string) {
	switch kind := v.Kind(); {
	case kind == reflect.Struct && v.Type() != reflect.TypeFor[netip.Addr]():
		for field, value := range v.Fields() {
			f.fill(value, path+"."+field.Name)
		}
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem(), path)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		f.fill(v.Index(0), path)
	case kind == reflect.Map:
		element := reflect.New(v.Type().Elem()).Elem()
		f.fill(element, path)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), element)
	default:
		if f.leaves == f.odd {
			f.oddPath = path
			nonZero := map[reflect.Kind]any{reflect.String: "x", reflect.Bool: true, reflect.Int64: 1, reflect.Struct: netip.IPv6Loopback()}
			v.Set(reflect.ValueOf(nonZero[kind]).Convert(v.Type()))
		}
		f.leaves++
	}
}
