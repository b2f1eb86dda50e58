package door

import (
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
)

// owners remembers who started the latest blocks, which saves a look-up each time that they read one. The zero value is ready.
type owners struct {
	once  sync.Once
	cache *lru.Cache[string, string]
}

func (o *owners) byBlock() *lru.Cache[string, string] {
	o.once.Do(func() { o.cache, _ = lru.New[string, string](4096) }) // it fails only for a size below 1
	return o.cache
}
