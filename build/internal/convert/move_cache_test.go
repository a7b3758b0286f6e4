package convert

import "testing"

func TestConvertMovesCache(t *testing.T) {
	moves := func(in, out string, notes ...string) example {
		return example{". {|" + in + "|}", ". {|" + out + "|}", append(notes, "changed: cache moves into seqforward")}
	}
	toOurs.expect(t, []example{
		moves("forward . ::1|cache", "seqforward . ::1 {|    cache|}"),
		moves("cache 30|seqforward a. ::2|seqforward . ::1", "seqforward a. ::2 {|    cache 30|}|seqforward . ::1 {|    cache 30|}"),
		moves("forward . ::1|cache 900 {|denial 9984 30|serve_stale|}", "seqforward . ::1 {|    cache 900 30|    serve_stale 1h|}"),
		moves("forward a. ::2|forward b. ::1|cache 9 a.", "seqforward a. ::2 {|    cache 9|}|seqforward b. ::1"),
		moves("forward . ::1|cache 9 {|serve_stale 0s|}", "seqforward . ::1 {|    cache 9|    serve_stale off|}"),
		moves("hosts|forward a. ::1|cache 9 a.", "hosts|seqforward a. ::1 {|    cache 9|}"),
		moves("seqforward . ::1 {|cache 5|}|cache 9", "seqforward . ::1 {|cache 5|}"),
		moves("kubernetes a.|forward . ::1|cache 30 {|disable success a.|disable denial a.|}", "clusterrecords a.|seqforward . ::1 {|    cache 30|}"),
		moves("hosts {|ttl 60|}|forward . ::1|cache 30", "hosts {|ttl 30|}|seqforward . ::1 {|    cache 30|}", "hosts gets ttl 30"),
		moves("hosts|forward . ::1|cache 30", "hosts {|    ttl 30|}|seqforward . ::1 {|    cache 30|}"),
		moves("hosts {|ttl 9|}|forward . ::1|cache 30", "hosts {|ttl 9|}|seqforward . ::1 {|    cache 30|}", "!hosts gets"),
		{"(s) {|cache 7|}|a. {|import s|forward . ::1|}", "(s) {|}|a. {|import s|seqforward . ::1 {|    cache 7|}|}", nil},
	})
}

func TestConvertKeepsACacheThatCannotMove(t *testing.T) {
	stays := func(rest, reason string) example {
		return example{in: ". {|seqforward . ::1|" + rest + "|}", notes: says("kept: cache stays", reason)}
	}
	toOurs.expect(t, []example{
		stays("cache {|prefetch 10|}", "seqforward has nothing like prefetch 10"),
		stays("cache {|success 1000 60 30|}", "nothing like success 1000 60 30"),
		stays("cache {|disable denial|}", "nothing like disable denial"),
		stays("clusterrecords a. {|fallthrough|}|cache {|disable denial a.|}", "nothing like disable denial a."),
		stays("cache 30 a.", "only some of the names"),
		stays("cache {$TTL}", "from the environment"),
		stays("cache|etcd a.", "it also serves etcd (C:4)"),
		{in: "(s) {|cache|}|a. {|import s|seqforward . ::1|}|b. {|import s|whoami|}", notes: says("has no seqforward")},
		{in: ". {|cache|whoami|}", notes: says("!cache")},
	})
}

func TestRevertWritesCacheBack(t *testing.T) {
	direction(ToStock).expect(t, []example{
		{". {|  seqforward . ::1 {|    cache 30|  }|  loop|}", ". {|  forward . ::1|  cache 30|  loop|}", says("cache 30 is added")},
		{
			". {|  clusterrecords a. ip6.arpa|  seqforward . ::1 {|    cache 15m 0|    serve_stale 2h|  }|}",
			". {|  kubernetes a. ip6.arpa|  forward . ::1|  cache 900 {|    denial 9984 1|    disable success a|    disable denial a|    serve_stale 2h verify|  }|}", nil,
		},
		{
			". {|seqforward a. ::2|seqforward b. ::3 {|cache 9|}|seqforward . ::1 {|cache 20|}|}",
			". {|forward a. ::2|forward b. ::3|forward . ::1|cache 9 {|disable success a|disable denial a|}|}", nil,
		},
		{". {|seqforward a. ::2 {|cache 9|}|seqforward . ::1|}", ". {|forward a. ::2|cache 9 a.|forward . ::1|}", nil},
		{". {|seqforward . ::1 {|cache 9|}|cache 5|}", ". {|forward . ::1|cache 5|}", nil},
		{"(s) {|seqforward . ::1 {|cache 9|}|}|. {|import s|}", "(s) {|forward . ::1|}|. {|import s|    cache 9|}", nil},
	})
}

func TestConvertDoesTheWholeJob(t *testing.T) {
	direction((&Options{Snapshot: "/my dir/s"}).ToOurs).expect(t, []example{
		{
			". {|  errors|  health|  kubernetes a.|}|b. {|  whoami|}",
			". {|  errors|  express|  health {|    lameduck 20s|  }|  clusterrecords a. {|    snapshot \"/my dir/s\"|  }|}|b. {|  whoami|}", nil,
		},
		{". {|health {|lameduck 5s|}|forward . ::1|}", ". {|health {|lameduck 20s|}|express|seqforward . ::1|}", nil},
		{". {|health {|lameduck 25s|}|express|forward . ::1|}", ". {|health {|lameduck 25s|}|express|seqforward . ::1|}", nil},
		{"(s) {|forward . ::1|}|. {|import s|}", "(s) {|seqforward . ::1|}|. {|import s|    express|}", nil},
		{"tls://. {|forward . ::1|}", "tls://. {|seqforward . ::1|}", says("!express")},
		{". {|health|whoami|}", "", says("!lameduck")},
		{
			"a. {|kubernetes|}|b. {|kubernetes {|labels x|}|}|c. {|clusterrecords {|manifests m|}|}",
			"a. {|clusterrecords {|    snapshot \"/my dir/s\"|}|}|b. {|clusterrecords {|labels x|snapshot \"/my dir/s.2\"|}|}|c. {|clusterrecords {|manifests m|}|}", nil,
		},
	})
}
