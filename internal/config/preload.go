package config

import (
	"regexp"
	"strings"
)

const maxPreload = 500

var moduleName = regexp.MustCompile(`^[A-Za-z_]\w{0,99}(\.[A-Za-z_]\w{0,99}){0,9}$`)

// defaultPreload has modules that do nothing that shows as they are imported. An image need not have them all.
var defaultPreload = strings.Fields(`
__future__ abc argparse array ast asyncio base64 bisect calendar cmath collections collections.abc concurrent.futures
contextlib copy csv dataclasses datetime decimal difflib enum fnmatch fractions functools gc glob gzip hashlib heapq html
inspect io itertools json logging math multiprocessing numbers operator os os.path pathlib pickle platform pprint queue random
re secrets shutil sqlite3 statistics string struct subprocess sys tarfile tempfile textwrap threading time timeit traceback
types typing unicodedata unittest unittest.mock urllib.parse urllib.request uuid warnings xml.etree.ElementTree zipfile zoneinfo

numpy numpy.linalg numpy.random pandas seaborn openpyxl PIL PIL.Image pytest
matplotlib matplotlib.colors matplotlib.dates matplotlib.patches matplotlib.pyplot matplotlib.ticker
scipy scipy.integrate scipy.interpolate scipy.linalg scipy.optimize scipy.signal scipy.sparse scipy.spatial scipy.special scipy.stats
sklearn sklearn.cluster sklearn.compose sklearn.datasets sklearn.decomposition sklearn.ensemble sklearn.impute sklearn.linear_model
sklearn.metrics sklearn.model_selection sklearn.neighbors sklearn.pipeline sklearn.preprocessing sklearn.svm sklearn.tree`)

// preloadModules lists the modules that may be imported for a block while it waits for its approval.
func (p *Profile) preloadModules() []string {
	if p.Backend != BackendDocker || p.Unwatched { // only the watch can pause a process
		return nil
	} else if p.Preload == nil {
		return defaultPreload
	}
	return p.Preload
}

func (p *Profile) validatePreload(check *checker) {
	check.that(len(p.Preload) <= maxPreload, "preload", "may list at most %d modules", maxPreload)
	for _, name := range p.Preload {
		check.that(moduleName.MatchString(name), "preload", `has %.80q: give each module by itself and as it is imported, such as "sklearn.svm"`, name)
	}
}
