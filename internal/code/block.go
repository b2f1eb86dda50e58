package code

// Block is one block's source, as it is submitted.
type Block struct {
	Language string `json:"language"`
	Code     string `json:"code"`
}
