# These give the same result every time. workflowcheck flags them only because
# it follows them through reflect and sync into the runtime's own goroutines.
decls:
  encoding/json.Marshal: false
  encoding/json.Unmarshal: false
  fmt.Fprintf: false
  errors.AsType: false
  (github.com/countersign/countersign/internal/auth/signature.Keys).Verify: false
