package azure

// operation is a kind of call.
type operation struct {
	// method is its label in the metrics, as dns-operator-azure spells it.
	method string
	// perMinute is Azure DNS's limit on it, for each zone or each subscription. 0 is none but ARM's.
	perMinute       int
	perSubscription bool
}

var (
	getZone      = operation{method: "zones.Get", perMinute: 1000}
	listZones    = operation{method: "zones.NewListPager", perMinute: 60, perSubscription: true}
	putZone      = operation{method: "zones.CreateOrUpdate", perMinute: 40}
	tagZone      = operation{method: "zones.Update", perMinute: 40}
	deleteZone   = operation{method: "zones.BeginDelete", perMinute: 40}
	listRecords  = operation{method: "recordSets.NewListByDNSZonePager", perMinute: 60}
	getRecord    = operation{method: "recordSets.Get", perMinute: 2000}
	putRecord    = operation{method: "recordSets.CreateOrUpdate", perMinute: 200}
	deleteRecord = operation{method: "recordSets.Delete", perMinute: 200}

	getPrivateZone      = operation{method: "privateZones.Get", perMinute: 200}
	putPrivateZone      = operation{method: "privateZones.BeginCreateOrUpdate", perMinute: 40, perSubscription: true}
	tagPrivateZone      = operation{method: "privateZones.BeginUpdate", perMinute: 40, perSubscription: true}
	deletePrivateZone   = operation{method: "privateZones.BeginDelete", perMinute: 40, perSubscription: true}
	listPrivateRecords  = operation{method: "privateRecordSets.NewListPager", perMinute: 100}
	putPrivateRecord    = operation{method: "privateRecordSets.CreateOrUpdate", perMinute: 60}
	deletePrivateRecord = operation{method: "privateRecordSets.Delete", perMinute: 60}
	listLinks           = operation{method: "virtualNetworkLinkClient.NewListPager", perMinute: 20}
	putLink             = operation{method: "virtualNetworkLinkClient.BeginCreateOrUpdate", perMinute: 60}
	tagLink             = operation{method: "virtualNetworkLinkClient.BeginUpdate", perMinute: 60}
	deleteLink          = operation{method: "virtualNetworkLinkClient.BeginDelete", perMinute: 60}

	getGroup      = operation{method: "resourceGroups.Get"}
	listGroups    = operation{method: "resourceGroups.NewListPager"}
	listLocks     = operation{method: "managementLocks.NewListByScopePager"}
	putGroup      = operation{method: "resourceGroups.CreateOrUpdate"}
	tagGroup      = operation{method: "tags.BeginUpdateAtScope"}
	listResources = operation{method: "resources.NewListByResourceGroupPager"}
	getPublicIP   = operation{method: "publicIPAddresses.Get"}

	poll = operation{method: "poller.PollUntilDone"}
)
