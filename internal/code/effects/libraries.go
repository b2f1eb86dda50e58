package effects

import (
	"strings"
)

// byName makes a table from one whose keys each list several names. In such a list, "os.{a,b}" stands for os.a and os.b.
func byName[V any](table map[string]V) map[string]V {
	all := map[string]V{}
	for names, v := range table {
		for name := range strings.FieldsSeq(names) {
			prefix, rest, _ := strings.Cut(name, "{")
			for ending := range strings.SplitSeq(strings.TrimSuffix(rest, "}"), ",") {
				all[prefix+ending] = v
			}
		}
	}
	return all
}

func setOf(names string) map[string]bool { return byName(map[string]bool{names: true}) }

var builtins = setOf(`abs aiter all anext any ascii bin bool breakpoint bytearray bytes callable chr classmethod compile complex delattr dict dir
	display divmod enumerate eval exec exit filter float format frozenset getattr globals hasattr hash help hex id input int isinstance issubclass
	iter len list locals map max memoryview min next object oct open ord pow print property quit range repr reversed round set setattr slice sorted
	staticmethod str sum super tuple type vars zip Exception BaseException StopIteration KeyboardInterrupt SystemExit NotImplemented Ellipsis`)

// usualAliases are the names under which an earlier block of a notebook has probably imported a library.
var usualAliases = map[string]string{"pd": "pandas", "np": "numpy", "plt": "matplotlib.pyplot", "sns": "seaborn", "pl": "polars", "Path": "pathlib.Path", "Image": "PIL.Image"}

// plainLibraries change no file, except as functionRules and methodRules say. A call into any other is an unknown effect.
var plainLibraries = setOf(`builtins __future__ abc argparse array ast asyncio atexit base64 binascii bisect bz2 calendar cmath codecs collections colorsys
	concurrent configparser contextlib contextvars copy cProfile csv dataclasses datetime decimal difflib dis email enum errno filecmp fileinput fnmatch
	fractions functools gc getopt getpass glob graphlib gzip hashlib heapq hmac html http importlib inspect io ipaddress itertools json keyword linecache
	locale logging lzma marshal math mimetypes mmap multiprocessing numbers operator pathlib pickle pkgutil platform plistlib pprint pstats queue random re
	reprlib resource sched secrets select selectors shlex signal site socket socketserver sqlite3 ssl stat statistics string struct sys sysconfig tarfile
	tempfile textwrap threading time timeit token tokenize tomllib traceback tracemalloc types typing unicodedata unittest urllib uuid warnings wave
	weakref xml zipfile zlib zoneinfo ftplib smtplib
	aiohttp altair attr attrs bs4 chardet charset_normalizer click colorama cv2 dateutil docx duckdb faker fitz folium geopandas h5py httpx imageio IPython
	jinja2 joblib jsonschema lightgbm lxml markdown matplotlib mpl_toolkits mpmath networkx nltk numba numpy openpyxl packaging pandas pdfplumber PIL plotly
	polars pptx psutil psycopg psycopg2 pyarrow pydantic pymysql pypdf PyPDF2 pytest pytz redis regex reportlab requests rich scipy seaborn shapely six
	skimage sklearn soundfile sqlalchemy statsmodels sympy tabulate toml tomli torch tqdm typing_extensions urllib3 websocket websockets xarray xgboost
	xlrd xlsxwriter yaml`)

// systemLibraries are those that can do anything to a file. Only their functions in functionRules are followed.
var systemLibraries = setOf(`os shutil subprocess pty runpy shelve dbm`)

func isKnownLibrary(name string) bool {
	return plainLibraries[rootOf(name)] || systemLibraries[rootOf(name)]
}

// rootOf returns the library that a dotted name is in.
func rootOf(name string) string { return name[:strings.IndexAny(name+".", ".(")] }

// lastPart returns what follows the last dot of a name.
func lastPart(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }

// libraryValues are the libraries' attributes that are always the same.
var libraryValues = byName(map[string]value{
	"sys.{stdout,stderr,stdin}": {{kind: stream}},
	"os.sep os.path.sep":        textOf("/"),
	"os.curdir":                 textOf("."),
	"os.pardir":                 textOf(".."),
	"os.devnull":                textOf("/dev/null"),
	"sys.executable":            textOf("python"),
	"site.USER_SITE":            textOf(userSite),
})

var importHints = byName(map[string]string{
	"requests httpx aiohttp urllib.request urllib3 http.client socket ftplib smtplib websocket websockets paramiko boto3 yfinance": hintNetwork,
	"subprocess multiprocessing": hintProcesses,
})

const userSite = homeRoot + "/.local/lib/python" + anyNumber + "/site-packages"

// functionRules says what a library's functions do. A method of anything that a library returned is named "library().method".
// The rules' arguments are named as for call.arg.
var functionRules, methodRules map[string]rule

func init() {
	const file = "0 file filename filepath path name fname fp f"
	functionRules = byName(map[string]rule{
		// Opening, reading and writing.
		"builtins.open io.{open,FileIO} codecs.open gzip.{open,GzipFile} bz2.{open,BZ2File} lzma.{open,LZMAFile} pathlib.Path.open wave.open": opens(file, "1 mode", "r"),
		"zipfile.ZipFile tarfile.{open,TarFile}":                      (*python).openArchive,
		"pandas.ExcelWriter matplotlib.backends.backend_pdf.PdfPages": both(writes(file), returns(value{{kind: stream}})),
		"argparse.FileType": func(p *python, c call) value {
			return p.makePartial(call{args: []value{{{kind: library, text: "builtins.open"}}}, keywords: map[string]value{"mode": orElse(c.arg("0 mode"), textOf("r"))}})
		},
		"builtins.setattr dataclasses.replace":  (*python).setAttributes,
		"dataclasses.field":                     (*python).field,
		"os.path.realpath":                      converts(text, (*python).realPath),
		"pathlib.Path.resolve":                  converts(pathname, (*python).realPath),
		"h5py.File":                             returnsOwn(opens(file, "1 mode", "r")),
		"pandas.HDFStore":                       returnsOwn(opens(file, "1 mode", "a")),
		"numpy.lib.format.open_memmap":          returnsOwn(opens(file, "1 mode", "r+")),
		"numpy.memmap":                          returnsOwn(opens(file, "2 mode", "r+")),
		"numpy.load":                            returnsOwn(opens(file, "1 mmap_mode", "r")),
		"os.open":                               (*python).openDescriptor,
		"fileinput.{input,FileInput}":           (*python).fileInput,
		"pathlib.Path.{write_text,write_bytes}": (*python).writeText,
		"pathlib.Path.{read_text,read_bytes}":   reads("0"),
		"pathlib.Path.touch os.{mkfifo,mknod}":  onPaths("0 path", (*analysis).touch),
		"os.{truncate,chmod,chown} pathlib.Path.chmod shutil.chown": onPaths("0 path", func(a *analysis, p string) { a.alter(p, false) }),
		"logging.basicConfig": writes("filename"),
		"logging.FileHandler logging.handlers.{RotatingFileHandler,TimedRotatingFileHandler,WatchedFileHandler}": writes(file),
		"numpy.save":                     writesWithEnding(file, ".npy"),
		"numpy.{savez,savez_compressed}": writesWithEnding(file, ".npz"),
		"numpy.savetxt xlsxwriter.Workbook scipy.io.{savemat,mmwrite} scipy.io.wavfile.write scipy.sparse.save_npz soundfile.write":            writes(file),
		"reportlab.pdfgen.canvas.Canvas reportlab.platypus.SimpleDocTemplate pyarrow.parquet.ParquetWriter":                                    writes(file + " where"),
		"joblib.dump torch.save pandas.to_pickle pyarrow.parquet.write_table pyarrow.csv.write_csv pyarrow.feather.write_feather cProfile.run": writes("1 filename f where dest"),
		"networkx.{write_gml,write_graphml,write_gexf,write_edgelist,write_adjlist} plotly.io.{write_html,write_image}":                        writes("1 path file"),
		"shelve.open dbm.open":                                         onPaths(file, func(a *analysis, p string) { a.write(p+anyName, nil) }),
		"urllib.request.urlretrieve":                                   both(connects("0 url"), writes("1 filename")),
		"sqlite3.connect duckdb.connect sqlalchemy.create_engine":      (*python).openDatabase,
		"duckdb.{sql,execute,query}":                                   func(p *python, c call) value { return p.databaseMethod(atom{kind: database}, "execute", c) },
		"io.{StringIO,BytesIO,TextIOWrapper,BufferedWriter} os.fdopen": returns(value{{kind: stream}}),
		"tempfile.{NamedTemporaryFile,TemporaryFile,SpooledTemporaryFile,mkdtemp,mkstemp,mktemp,TemporaryDirectory}": (*python).temporary,
		"tempfile.gettempdir": returns(textOf("/tmp")),

		// Deleting, moving and copying.
		"os.{remove,unlink,rmdir,removedirs} shutil.rmtree pathlib.Path.{unlink,rmdir}": onPaths("0 path name", (*analysis).remove),
		"os.{rename,renames,replace} pathlib.Path.{rename,replace,move}":                transfers((*analysis).move),
		"shutil.move pathlib.Path.move_into":                                            transfers(func(a *analysis, from, to string) { a.move(from, a.into(from, to)) }),
		"shutil.{copy,copy2} pathlib.Path.copy_into":                                    transfers(func(a *analysis, from, to string) { a.read(from); a.copyTo(from, a.into(from, to)) }),
		"shutil.{copyfile,copytree} pathlib.Path.copy":                                  transfers(func(a *analysis, from, to string) { a.read(from); a.copyTo(from, to) }),
		"shutil.{copymode,copystat}":                                                    transfers(func(a *analysis, _, to string) { a.alter(to, false) }),
		"os.symlink":                                                                    transfers(func(a *analysis, from, to string) { a.link(from, to, false) }),
		"os.link":                                                                       transfers(func(a *analysis, from, to string) { a.link(from, to, true) }),
		"pathlib.Path.symlink_to":                                                       transfers(func(a *analysis, from, to string) { a.link(to, from, false) }),
		"pathlib.Path.hardlink_to":                                                      transfers(func(a *analysis, from, to string) { a.link(to, from, true) }),
		"os.{mkdir,makedirs} pathlib.Path.mkdir":                                        onPaths("0 path name", (*analysis).makeFolder),
		"shutil.make_archive":                                                           (*python).makeArchive,
		"shutil.unpack_archive":                                                         unpacks("0 filename", "1 extract_dir"),
		"zipfile().extractall tarfile().extractall":                                     unpacks("", "0 path"),
		"zipfile().extract tarfile().extract":                                           unpacks("", "1 path"),
		"zipfile().write tarfile().add":                                                 reads("0 filename name"),

		// Paths and listings.
		"pathlib.{Path,PosixPath,PurePath,PurePosixPath} pathlib.Path.joinpath": joins(pathname),
		"os.path.join": joins(text),
		"builtins.str os.{fspath,fsencode,fsdecode} pathlib.Path.as_posix": converts(text, func(_ *python, s string) string { return s }),
		"os.path.normpath shlex.quote":                                     converts(text, (*python).normalized),
		"os.path.abspath":                                                  converts(text, (*python).fullPath),
		"pathlib.Path.absolute":                                            converts(pathname, (*python).fullPath),
		"os.path.{expanduser,expandvars}":                                  converts(text, (*python).expanded),
		"pathlib.Path.expanduser":                                          converts(pathname, (*python).expanded),
		"os.path.basename":                                                 converts(text, func(_ *python, s string) string { return baseName(s) }),
		"os.path.dirname":                                                  converts(text, func(_ *python, s string) string { return folderName(s) }),
		"os.path.splitext":                                                 splits(splitExtension),
		"os.path.split":                                                    splits(func(s string) (string, string) { return folderName(s), baseName(s) }),
		"os.path.relpath pathlib.Path.relative_to":                         (*python).relativePath,
		"pathlib.Path.{with_suffix,with_name,with_stem}":                   (*python).renamedPath,
		"os.getcwd":                                                        func(p *python, _ call) value { return p.environment.vars[currentFolder] },
		"pathlib.Path.cwd":                                                 func(p *python, _ call) value { return valueOf(pathname, p.absolute(".")...) },
		"pathlib.Path.home":                                                returns(valueOf(pathname, homeRoot)),
		"site.getusersitepackages":                                         returns(textOf(userSite)),
		"os.chdir contextlib.chdir": func(p *python, c call) value {
			p.changeFolder(c.argOrAny("0 path").texts()...)
			return nil
		},
		"os.path.{exists,lexists} pathlib.Path.exists":                             tests(func(File) bool { return true }),
		"os.path.isfile pathlib.Path.is_file":                                      tests(func(f File) bool { return !f.IsFolder }),
		"os.path.isdir pathlib.Path.is_dir":                                        tests(func(f File) bool { return f.IsFolder || f.LinksTo != "" }),
		"glob.{glob,iglob} os.{listdir,scandir} pathlib.Path.{glob,rglob,iterdir}": (*python).listFiles,
		"os.walk pathlib.Path.walk":                                                (*python).walkFolders,
		"fnmatch.{fnmatch,fnmatchcase}":                                            (*python).matchName,
		"os.getenv os.environ.get":                                                 (*python).getVariable,

		// Other programs, and other code.
		"subprocess.{run,call,check_call,check_output,Popen} pty.spawn os.{execv,execvp,execve,execvpe}": (*python).startProcess,
		"os.{system,popen} subprocess.{getoutput,getstatusoutput} asyncio.create_subprocess_shell":       (*python).startProcess,
		"asyncio.create_subprocess_exec": func(p *python, c call) value {
			return p.startProcess(call{args: []value{p.list(c.spread, c.args...)}, keywords: c.keywords})
		},
		"shlex.split": (*python).splitCommand,
		"builtins.{exec,eval} timeit.{timeit,repeat}":                           (*python).runText,
		"builtins.compile sqlalchemy.text":                                      passes(false),
		"builtins.__import__ importlib.{import_module,reload} runpy.run_module": (*python).importByName,
		"runpy.run_path importlib.util.spec_from_file_location":                 (*python).runFile,
		"pytest.main": func(p *python, c call) value {
			p.runCommand(append([]string{"pytest"}, c.arg("0 args").words()...), script{})
			return nil
		},
		"pickle.{load,loads} marshal.{load,loads} joblib.load pandas.read_pickle":                                                                              both(reads(file), notes(hintRunsText)),
		"base64.{b64decode,b32decode,b16decode,b85decode,a85decode,urlsafe_b64decode} binascii.unhexlify builtins.bytes.fromhex codecs.decode zlib.decompress": notes(noteDecodes),
		"builtins.getattr": (*python).getAttribute,
		"builtins.{globals,locals} operator.methodcaller": returns(value{{kind: library, text: "a name that is looked up as the block runs"}}),
		"builtins.super": (*python).super,

		// The network.
		"requests.{get,post,put,patch,delete,head} httpx.{get,post,put,patch,delete,head} urllib.request.urlopen": connects("0 url"),
		"requests.request httpx.{request,stream}": connects("1 url"),
		"urllib.request.Request":                  passes(false),
		"socket.{create_connection,gethostbyname,getaddrinfo} socket().{connect,connect_ex} http.client.{HTTPConnection,HTTPSConnection} smtplib.{SMTP,SMTP_SSL} ftplib.FTP": (*python).connectHost,

		// What passes values on.
		"builtins.{list,tuple,iter} tqdm.tqdm tqdm.auto.tqdm copy.{copy,deepcopy} textwrap.dedent contextlib.closing":        passes(false),
		"builtins.{sorted,reversed,set,frozenset} collections.deque fnmatch.filter itertools.islice random.{sample,shuffle}": passes(true),
		"builtins.{next,min,max} random.choice": (*python).pick,
		"builtins.{enumerate,zip}":              (*python).zip,
		"builtins.range":                        func(p *python, _ call) value { return p.list(true, someCount) },
		"builtins.{len,int,round,float,sum,abs} os.getpid time.time random.{randint,randrange}":                returns(someCount),
		"builtins.dict collections.{defaultdict,OrderedDict} os.environ.copy":                                  (*python).makeDict,
		"builtins.{map,filter} concurrent().map multiprocessing().{map,imap,imap_unordered,starmap,map_async}": (*python).mapCall,
		"itertools.chain":   (*python).chain,
		"functools.partial": (*python).makePartial,
		"concurrent().submit atexit.register asyncio.to_thread": func(p *python, c call) value { return p.call(c.argOrAny("0"), c.after(1)) },
		"threading.Thread multiprocessing.Process":              (*python).startThread,
		"argparse.ArgumentParser": func(*python, call) value {
			return value{{kind: namespace, text: "argparse", object: &object{scope: newScope(nil)}}}
		},
		"uuid.{uuid1,uuid4} datetime().isoformat": returns(textOf(anyName)),
		"time.strftime datetime().strftime":       (*python).formatTime,

		"builtins.{print,isinstance,repr,format,type} os.{stat,lstat,access,cpu_count,urandom,uname,getuid,geteuid,getgid,getppid,getlogin,readlink,statvfs,times,utime,umask}": nothing,
		"os.{close,read,write,fsync,fstat,lseek,ftruncate,dup,dup2,pipe,kill,wait,waitpid,_exit,isatty,strerror,getloadavg,get_terminal_size,sched_getaffinity,sysconf}":        nothing,
		"shutil.{which,disk_usage,get_terminal_size,copyfileobj} subprocess.{list2cmdline,CalledProcessError,TimeoutExpired}":                                                   nothing,
		"os.fork": notes(hintProcesses),
	})

	// methodRules apply to a method or a function of any library, by its last name.
	const target = file + " path_or_buf buf excel_writer target out_file file_or_filename uri stream"
	methodRules = byName(map[string]rule{
		"to_{csv,excel,json,parquet,pickle,feather,hdf,html,markdown,latex,string,stata,xml,orc,netcdf,file,zarr}":           writes(target),
		"write_{csv,excel,json,ndjson,parquet,ipc,avro,html,image,pdf,png} sink_{csv,parquet} tofile imsave imwrite mimsave": writes(target),
		"save save_model save_weights save_pretrained save_to_disk":                                                          writes(target),
		"savefig": writesWithEnding(target, ".png"),
		"write":   (*python).writeMethod,
		"read_{csv,excel,json,parquet,feather,table,fwf,html,xml,hdf,ndjson,file} scan_{csv,parquet} loadtxt genfromtxt fromfile imread loadmat load_workbook": reads(target + " filepath_or_buffer io source"),
		"unlink rmdir write_text write_bytes touch symlink_to extractall": func(p *python, c call) value {
			p.noted[hintDeletes] = p.noted[hintDeletes] || strings.HasSuffix(c.name, "unlink") || strings.HasSuffix(c.name, "rmdir")
			p.unknown(c.name, whyUnnamed)
			return nil
		},
	})
}
