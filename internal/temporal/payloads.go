package temporal

import (
	"encoding/json"

	commonpb "go.temporal.io/api/common/v1"
)

// Payload encodes one of this package's values, or one of package signals', as Temporal's default converter would.
func Payload(value any) *commonpb.Payload {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // callers pass plain, validated data
	}
	return &commonpb.Payload{Metadata: map[string][]byte{"encoding": []byte("json/plain")}, Data: data}
}

// Payloads is [Payload] as a list of one.
func Payloads(value any) *commonpb.Payloads {
	return &commonpb.Payloads{Payloads: []*commonpb.Payload{Payload(value)}}
}

// First returns the bytes of the first payload, or nil.
func First(payloads *commonpb.Payloads) []byte {
	if len(payloads.GetPayloads()) == 0 {
		return nil
	}
	return payloads.GetPayloads()[0].GetData()
}
