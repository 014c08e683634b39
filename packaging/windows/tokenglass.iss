; packaging/build.py defines Version, Frozen and Root.

[Setup]
AppId=app.tokenglass.Tokenglass
AppName=Tokenglass
AppVersion={#Version}
DefaultDirName={autopf}\Tokenglass
DisableProgramGroupPage=yes
PrivilegesRequired=lowest
ArchitecturesAllowed=x64compatible
ArchitecturesInstallIn64BitMode=x64compatible
LicenseFile={#Root}\LICENSE
UninstallDisplayIcon={app}\tokenglass-window.exe
WizardStyle=modern
SolidCompression=yes

[InstallDelete]
; An older version's libraries must not mix with this one's. Chats are stored elsewhere.
Type: filesandordirs; Name: "{app}\_internal"

[Files]
Source: "{#Frozen}\*"; DestDir: "{app}"; Flags: recursesubdirs ignoreversion

[Icons]
Name: "{autoprograms}\Tokenglass"; Filename: "{app}\tokenglass-window.exe"

[Run]
Filename: "{app}\tokenglass-window.exe"; Description: "Open Tokenglass"; Flags: postinstall nowait skipifsilent
